// Compresses an archive with LZ4 at fast and slow levels, whole and as a stream of blocks, and expands it
// again.

#include "lz4.h"
#include "lz4hc.h"
#include "program.h"

enum { SIZE = 600000, BLOCK = 4000 };

static char packed[2 * SIZE], expanded[SIZE];

// A level below 1 is an acceleration of the fast compressor.
static void round_trip(const char *data, int size, int level) {
  int length = level > 0 ? LZ4_compress_HC(data, packed, size, sizeof packed, level)
                         : LZ4_compress_fast(data, packed, size, sizeof packed, 1 - level);
  CHECK(LZ4_decompress_safe(packed, expanded, length, SIZE) == size && !memcmp(data, expanded, size));
  sum_bytes(packed, length);
  report("packed bytes", length);
}

static void stream(const char *data) {
  LZ4_stream_t *encoder = LZ4_createStream();
  LZ4_streamDecode_t *decoder = LZ4_createStreamDecode();
  size_t total = 0;
  for (int at = 0; at < SIZE; at += BLOCK) {
    int length = LZ4_compress_fast_continue(encoder, data + at, packed, BLOCK, sizeof packed, 1);
    CHECK(LZ4_decompress_safe_continue(decoder, packed, expanded + at, length, BLOCK) == BLOCK);
    total += length;
  }
  CHECK(!memcmp(data, expanded, SIZE));
  report("streamed bytes", total);
  LZ4_freeStream(encoder);
  LZ4_freeStreamDecode(decoder);
}

int main(int count, char **arguments) {
  start(count, arguments);
  const char *data = generate_archive(SIZE).data;
  round_trip(data, SIZE, 0);
  round_trip(data, SIZE, -4);
  stream(data);
  // A slow level gets only a part, so that no one loop is the whole run.
  round_trip(data, SIZE / 3, 3);
  round_trip(data + SIZE / 3, SIZE / 4, 9);
  round_trip(data + SIZE / 2, SIZE / 16, 11);
}
