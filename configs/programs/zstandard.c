// Compresses an archive with Zstandard at levels that use different strategies, and expands it again.

#include "program.h"
#include "zstd.h"

enum { SIZE = 500000 };

static char packed[2 * SIZE], expanded[SIZE];

static void round_trip(const char *data, size_t size, int level) {
  size_t length = ZSTD_compress(packed, sizeof packed, data, size, level);
  CHECK(!ZSTD_isError(length));
  CHECK(ZSTD_decompress(expanded, SIZE, packed, length) == size && !memcmp(data, expanded, size));
  sum_bytes(packed, length);
  report("packed bytes", length);
}

int main(int count, char **arguments) {
  start(count, arguments);
  const char *data = generate_archive(SIZE).data;
  // A slow level gets only a part, so that no one loop is the whole run.
  round_trip(data, SIZE, 1);
  round_trip(data, SIZE, 3);
  round_trip(data, SIZE / 4, 5);
  round_trip(data + SIZE / 2, SIZE / 4, 8);
  round_trip(data + SIZE / 4, SIZE / 20, 13);
}
