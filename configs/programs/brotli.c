// Compresses an archive with Brotli at qualities that use different strategies, and expands it again.

#include "brotli/decode.h"
#include "brotli/encode.h"
#include "program.h"

enum { SIZE = 300000, WINDOW_BITS = 20 };

static uint8_t packed[2 * SIZE], expanded[SIZE];

static void round_trip(const char *data, size_t size, int quality) {
  size_t length = sizeof packed, restored = sizeof expanded;
  CHECK(BrotliEncoderCompress(quality, WINDOW_BITS, BROTLI_MODE_GENERIC, size, (const uint8_t *)data, &length,
                              packed));
  CHECK(BrotliDecoderDecompress(length, packed, &restored, expanded) == BROTLI_DECODER_RESULT_SUCCESS);
  CHECK(restored == size && !memcmp(data, expanded, size));
  sum_bytes(packed, length);
  report("packed bytes", length);
}

int main(int count, char **arguments) {
  start(count, arguments);
  const char *data = generate_archive(SIZE).data;
  // A slow quality gets only a part, so that no one loop is the whole run.
  round_trip(data, SIZE, 0);
  round_trip(data, SIZE, 1);
  round_trip(data, SIZE / 2, 3);
  round_trip(data + SIZE / 2, SIZE / 4, 5);
  round_trip(data + SIZE / 4, SIZE / 8, 9);
  round_trip(data + SIZE / 3, SIZE / 100, 11);
}
