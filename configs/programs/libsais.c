// Builds suffix arrays of bytes and of words with libsais, their common prefixes, and a Burrows-Wheeler
// transform.

#include "libsais.h"
#include "program.h"

enum { SIZE = 200000, WORDS = 80000 };

static int32_t suffixes[SIZE + 1], permuted[SIZE], prefixes[SIZE], words[WORDS];
static uint8_t transformed[SIZE], restored[SIZE];

int main(int count, char **arguments) {
  start(count, arguments);
  const uint8_t *data = (uint8_t *)generate_archive(2 * SIZE).data;
  CHECK(!libsais(data, suffixes, SIZE, 0, NULL));
  CHECK(!libsais_plcp(data, suffixes, permuted, SIZE) && !libsais_lcp(permuted, suffixes, prefixes, SIZE));
  sum_bytes(prefixes, sizeof prefixes);
  report("first suffix", suffixes[0]);

  int32_t primary = libsais_bwt(data + SIZE, transformed, suffixes, SIZE, 0, NULL);
  CHECK(primary > 0 && !libsais_unbwt(transformed, restored, suffixes, SIZE, NULL, primary));
  CHECK(!memcmp(data + SIZE, restored, SIZE));
  sum_bytes(transformed, SIZE);
  report("primary index", primary);

  // Some phrases come again, as in real text.
  for (int at = 0, source = 0; at < WORDS; ++at) {
    if (chance(15))
      source = chance(40) ? below(at) : 0;
    words[at] = source ? words[source++] : skewed(VOCABULARY_BITS);
  }
  CHECK(!libsais_int(words, suffixes, WORDS, COUNT(vocabulary), 0));
  sum_bytes(suffixes, WORDS * sizeof *suffixes);
  report("first suffix of words", suffixes[0]);
}
