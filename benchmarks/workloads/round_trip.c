// Compress a file at several levels with lz4 (-DLZ4) or brotli, expand it again, and print what came out.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 1 << 22 };

static char original[CAPACITY], packed[2 * CAPACITY], expanded[CAPACITY];

// A slow level gets only a part of the file, and expanding is repeated, so that no one loop is the whole run.
struct trial {
  int level, divisor, expansions;
};

#ifdef LZ4
#include "lz4.h"
#include "lz4hc.h"

static const struct trial trials[] = {{0, 1, 2}, {2, 1, 2}, {4, 2, 2}, {9, 4, 2}, {12, 12, 2}};

static size_t compress(int level, size_t size) {
  return level ? LZ4_compress_HC(original, packed, size, sizeof packed, level)
               : LZ4_compress_default(original, packed, size, sizeof packed);
}

static size_t expand(size_t size) { return LZ4_decompress_safe(packed, expanded, size, sizeof expanded); }
#else
#include <brotli/decode.h>
#include <brotli/encode.h>

static const struct trial trials[] = {{0, 1, 1}, {1, 1, 1}, {3, 2, 1}, {5, 4, 1}, {9, 8, 1}, {11, 100, 1}};

static size_t compress(int level, size_t size) {
  size_t length = sizeof packed;
  int ok = BrotliEncoderCompress(level, 20, BROTLI_MODE_GENERIC, size, (uint8_t *)original, &length,
                                 (uint8_t *)packed);
  return ok ? length : 0;
}

static size_t expand(size_t size) {
  size_t length = sizeof expanded;
  BrotliDecoderResult result = BrotliDecoderDecompress(size, (uint8_t *)packed, &length, (uint8_t *)expanded);
  return result == BROTLI_DECODER_RESULT_SUCCESS ? length : 0;
}
#endif

int main(int count, char **arguments) {
  FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
  if (!file)
    return 2;
  size_t whole = fread(original, 1, sizeof original, file);
  for (size_t number = 0; number < sizeof trials / sizeof *trials; ++number) {
    struct trial trial = trials[number];
    size_t size = whole / trial.divisor, length = compress(trial.level, size);
    for (int again = 0; again < trial.expansions; ++again)
      if (expand(length) != size || memcmp(original, expanded, size))
        return 1;
    uint64_t digest = 0;
    for (size_t at = 0; at < length; at += sizeof digest) {
      uint64_t word;
      memcpy(&word, packed + at, sizeof word);
      digest = (digest ^ word) * 0x100000001b3;
    }
    printf("level %d: %zu to %zu bytes, digest %016llx\n", trial.level, size, length, (unsigned long long)digest);
  }
  return 0;
}
