// Compresses an archive with each of libdeflate's strategies and formats, and expands it again.

#include "libdeflate.h"
#include "program.h"

// These stand in for the library's test of the processor: its features are known, and it has none.
volatile uint32_t libdeflate_x86_cpu_features = 1u << 31, libdeflate_arm_cpu_features = 1u << 31;
void libdeflate_init_x86_cpu_features(void) {}
void libdeflate_init_arm_cpu_features(void) {}

enum { SIZE = 400000 };

static char packed[2 * SIZE], expanded[SIZE];

static void round_trip(const char *data, size_t size, int level, bool gzip) {
  struct libdeflate_compressor *encoder = libdeflate_alloc_compressor(level);
  struct libdeflate_decompressor *decoder = libdeflate_alloc_decompressor();
  size_t length = (gzip ? libdeflate_gzip_compress : libdeflate_zlib_compress)(encoder, data, size, packed,
                                                                               sizeof packed);
  CHECK((gzip ? libdeflate_gzip_decompress : libdeflate_zlib_decompress)(decoder, packed, length, expanded,
                                                                         size, NULL) == LIBDEFLATE_SUCCESS);
  CHECK(!memcmp(data, expanded, size));
  sum_bytes(packed, length);
  report("packed bytes", length);
  libdeflate_free_compressor(encoder);
  libdeflate_free_decompressor(decoder);
}

int main(int count, char **arguments) {
  start(count, arguments);
  const char *data = generate_archive(SIZE).data;
  // A slow level gets only a part, so that no one loop is the whole run.
  round_trip(data, SIZE, 1, true);
  round_trip(data, SIZE / 2, 3, false);
  round_trip(data + SIZE / 2, SIZE / 2, 6, true);
  round_trip(data + SIZE / 4, SIZE / 6, 8, false);
  round_trip(data + SIZE / 3, SIZE / 16, 10, false);
}
