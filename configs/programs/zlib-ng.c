// Compresses an archive with zlib-ng at levels that use different strategies, and expands it as a stream.

#include "program.h"
#include "zlib.h"

enum { SIZE = 400000, CHUNK = 16384, GZIP = 16 };

static unsigned char packed[2 * SIZE], expanded[CHUNK];

static void round_trip(char *data, size_t size, int level, int format) {
  z_stream encoder = {
      .next_in = (Bytef *)data, .avail_in = size, .next_out = packed, .avail_out = sizeof packed};
  CHECK(deflateInit2(&encoder, level, Z_DEFLATED, MAX_WBITS + format, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  CHECK(deflate(&encoder, Z_FINISH) == Z_STREAM_END);

  z_stream decoder = {.next_in = packed, .avail_in = encoder.total_out};
  CHECK(inflateInit2(&decoder, MAX_WBITS + format) == Z_OK);
  for (int status = Z_OK; status != Z_STREAM_END;) {
    size_t at = decoder.total_out;
    decoder.next_out = expanded;
    decoder.avail_out = CHUNK;
    status = inflate(&decoder, Z_NO_FLUSH);
    CHECK(status >= Z_OK && !memcmp(data + at, expanded, decoder.total_out - at));
  }
  CHECK(decoder.total_out == size);
  sum_bytes(packed, encoder.total_out);
  report("packed bytes", encoder.total_out);
  deflateEnd(&encoder);
  inflateEnd(&decoder);
}

int main(int count, char **arguments) {
  start(count, arguments);
  char *data = generate_archive(SIZE).data;
  // A slow level gets only a part, so that no one loop is the whole run.
  round_trip(data, SIZE, 1, GZIP);
  round_trip(data, SIZE / 2, 2, 0);
  round_trip(data + SIZE / 3, SIZE / 2, 6, GZIP);
  round_trip(data + SIZE / 2, SIZE / 4, 9, 0);
}
