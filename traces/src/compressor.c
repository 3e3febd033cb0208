// A compressor: LZ77 with hash chains and lazy matching, then either Huffman or adaptive range coding.
#include "sample.h"

enum { SIZE = 1 << 16, WINDOW = 1 << 13, HASH_BITS = 12, MIN_MATCH = 4, SYMBOLS = 256, MAX_BITS = 32 };

typedef struct {
  int32_t head[1 << HASH_BITS], previous[WINDOW];
} Chains;

static void insert(Chains *chains, const uint8_t *data, int position) {
  uint32_t word;
  memcpy(&word, data + position, sizeof word);
  int32_t *head = &chains->head[word * 2654435761u >> (32 - HASH_BITS)];
  chains->previous[position % WINDOW] = *head;
  *head = position;
}

KERNEL int longest_match(const Chains *chains, const uint8_t *data, int position, int size, int effort,
                         int *distance) {
  int best = MIN_MATCH - 1, limit = size - position;
  int candidate = chains->previous[position % WINDOW];
  while (candidate >= 0 && position - candidate < WINDOW && effort-- && best < limit) {
    if (data[candidate + best] == data[position + best]) {
      int length = 0;
      while (length < limit && data[candidate + length] == data[position + length]) length++;
      if (length > best) best = length, *distance = position - candidate;
    }
    candidate = chains->previous[candidate % WINDOW];
  }
  return best >= MIN_MATCH ? best : 0;
}

static uint8_t *put_number(uint8_t *out, uint32_t number) {
  for (; number >= 128; number >>= 7) *out++ = (uint8_t)(number | 128);
  *out++ = (uint8_t)number;
  return out;
}

static uint32_t get_number(const uint8_t **in, const uint8_t *end) {
  uint32_t number = 0;
  for (int shift = 0; *in < end && shift < 32; shift += 7) {
    uint8_t byte = *(*in)++;
    number |= (uint32_t)(byte & 127) << shift;
    if (byte < 128) break;
  }
  return number;
}

static uint8_t *put_sequence(uint8_t *out, const uint8_t *literals, int count, int length, int distance) {
  out = put_number(out, count);
  memcpy(out, literals, count);
  return put_number(put_number(out + count, length), distance);
}

KERNEL int lz_compress(Chains *chains, const uint8_t *data, int size, int effort, uint8_t *packed) {
  uint8_t *out = packed;
  int anchor = 0, inserted = 0;
  memset(chains->head, -1, sizeof chains->head);
  for (int position = 0; position + MIN_MATCH < size;) {
    int distance = 0, later_distance;
    while (inserted <= position + 1) insert(chains, data, inserted++);
    int length = longest_match(chains, data, position, size, effort, &distance);
    // A literal is worth its byte if a longer match starts right after it.
    if (!length || longest_match(chains, data, position + 1, size, effort / 2, &later_distance) > length) {
      position++;
      continue;
    }
    out = put_sequence(out, data + anchor, position - anchor, length, distance);
    anchor = position += length;
  }
  return (int)(put_sequence(out, data + anchor, size - anchor, 0, 0) - packed);
}

KERNEL int lz_expand(const uint8_t *in, int size, uint8_t *data, size_t capacity) {
  const uint8_t *end = in + size;
  size_t filled = 0;
  while (in < end) {
    size_t count = get_number(&in, end);
    if (count > (size_t)(end - in) || count > capacity - filled) return -1;
    memcpy(data + filled, in, count);
    in += count, filled += count;
    size_t length = get_number(&in, end), distance = get_number(&in, end);
    if (distance > filled || length > capacity - filled) return -1;
    for (; length; length--, filled++) data[filled] = data[filled - distance];
  }
  return (int)filled;
}

KERNEL void huffman_lengths(const uint8_t *data, int size, uint8_t *lengths) {
  uint32_t weight[2 * SYMBOLS] = {0};
  int parent[2 * SYMBOLS] = {0}, nodes = SYMBOLS;
  for (int i = 0; i < size; i++) weight[data[i]]++;
  for (;; nodes++) {
    int lightest = -1, second = -1;
    for (int node = 0; node < nodes; node++) {
      if (!weight[node] || parent[node]) continue;
      if (lightest < 0 || weight[node] < weight[lightest]) second = lightest, lightest = node;
      else if (second < 0 || weight[node] < weight[second]) second = node;
    }
    if (second < 0) break;
    weight[nodes] = weight[lightest] + weight[second];
    parent[lightest] = parent[second] = nodes;
  }
  for (int symbol = 0; symbol < SYMBOLS; symbol++) {
    int depth = 0;
    for (int node = symbol; parent[node]; node = parent[node]) depth++;
    lengths[symbol] = (uint8_t)(depth ? depth : weight[symbol] != 0);
  }
}

// Codes are canonical: in order of length, then of symbol.
KERNEL int huffman_encode(const uint8_t *data, int size, const uint8_t *lengths, uint8_t *out) {
  uint32_t codes[SYMBOLS], code = 0;
  for (int length = 1; length < MAX_BITS; length++, code <<= 1)
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
      if (lengths[symbol] == length) codes[symbol] = code++;
  uint64_t buffer = 0;
  int held = 0, written = 0;
  for (int i = 0; i < size; i++) {
    buffer = buffer << lengths[data[i]] | codes[data[i]];
    for (held += lengths[data[i]]; held >= 8; held -= 8) out[written++] = (uint8_t)(buffer >> (held - 8));
  }
  if (held) out[written++] = (uint8_t)(buffer << (8 - held));
  return written;
}

KERNEL int huffman_decode(const uint8_t *in, size_t bits, const uint8_t *lengths, uint8_t *data, int size) {
  uint32_t counts[MAX_BITS] = {0};
  uint8_t symbols[SYMBOLS];
  for (int length = 1, used = 0; length < MAX_BITS; length++)
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
      if (lengths[symbol] == length) symbols[used++] = (uint8_t)symbol, counts[length]++;
  size_t bit = 0;
  for (int i = 0; i < size; i++) {
    uint32_t rank = 0, skipped = 0;
    for (int length = 1;; length++) {
      if (length == MAX_BITS || bit == bits) return i;
      rank = rank << 1 | (in[bit / 8] >> (7 - bit % 8) & 1);
      bit++;
      if (rank < counts[length]) break;
      rank -= counts[length], skipped += counts[length];
    }
    data[i] = symbols[skipped + rank];
  }
  return size;
}

// The chance, in 4096ths, that the next bit is set, given the previous byte and this byte's earlier bits.
typedef uint16_t Model[SYMBOLS][SYMBOLS];

static void reset(Model model) {
  for (int context = 0; context < SYMBOLS; context++)
    for (int node = 0; node < SYMBOLS; node++) model[context][node] = 2048;
}

static void learn(uint16_t *chance, int bit, int rate) {
  *chance = (uint16_t)(bit ? *chance + ((4096 - *chance) >> rate) : *chance - (*chance >> rate));
}

KERNEL int range_encode(Model model, int rate, const uint8_t *data, int size, uint8_t *out) {
  uint32_t low = 0, high = UINT32_MAX;
  int written = 0;
  reset(model);
  for (int i = 0, context = 0; i < size; context = data[i++]) {
    for (int node = 1, shift = 7; node < SYMBOLS; shift--) {
      int bit = data[i] >> shift & 1;
      uint32_t middle = low + ((high - low) >> 12) * model[context][node];
      if (bit) high = middle;
      else low = middle + 1;
      learn(&model[context][node], bit, rate);
      node = 2 * node + bit;
      for (; (low ^ high) >> 24 == 0; low <<= 8, high = high << 8 | 255) out[written++] = low >> 24;
    }
  }
  for (int shift = 24; shift >= 0; shift -= 8) out[written++] = (uint8_t)(low >> shift);
  return written;
}

KERNEL void range_decode(Model model, int rate, const uint8_t *in, uint8_t *data, int size) {
  uint32_t low = 0, high = UINT32_MAX, value = 0;
  reset(model);
  for (int i = 0; i < 4; i++) value = value << 8 | *in++;
  for (int i = 0, context = 0; i < size; context = data[i++]) {
    int node = 1;
    while (node < SYMBOLS) {
      uint32_t middle = low + ((high - low) >> 12) * model[context][node];
      int bit = value <= middle;
      if (bit) high = middle;
      else low = middle + 1;
      learn(&model[context][node], bit, rate);
      node = 2 * node + bit;
      for (; (low ^ high) >> 24 == 0; low <<= 8, high = high << 8 | 255) value = value << 8 | *in++;
    }
    data[i] = (uint8_t)node;
  }
}

KERNEL void invent_text(uint8_t *text, int size, uint64_t seed) {
  static const char *const words[] = {"live ", "range ", "spill ", "the ",   "register ", "evict ",
                                      "a ",    "hint ",  "split ", "loop, ", "weight ",   "copy.\n"};
  for (int filled = 0; filled < size;) {
    const char *word = words[next_random(&seed) % (sizeof words / sizeof *words)];
    int length = (int)strlen(word) < size - filled ? (int)strlen(word) : size - filled;
    memcpy(text + filled, word, length);
    filled += length;
    if (next_random(&seed) % 8 == 0) text[filled - 1] = (uint8_t)('0' + next_random(&seed) % 10);
  }
}

int main(void) {
  static uint8_t text[SIZE], packed[2 * SIZE], coded[2 * SIZE], decoded[2 * SIZE], restored[SIZE];
  static Chains chains;
  static Model model;
  uint8_t lengths[SYMBOLS];
  uint64_t checksum = 0;
  for (int effort = 2; effort <= 32; effort *= 4) {
    invent_text(text, SIZE, effort);
    int size = lz_compress(&chains, text, SIZE, effort, packed);
    huffman_lengths(packed, size, lengths);
    int huffman_size = huffman_encode(packed, size, lengths, coded);
    require(huffman_decode(coded, 8 * huffman_size, lengths, decoded, size) == size, "Huffman length");
    require(!memcmp(decoded, packed, size), "Huffman round trip");
    int range_size = range_encode(model, 4, packed, size, coded);
    memset(decoded, 0, size);
    range_decode(model, 4, coded, decoded, size);
    require(lz_expand(decoded, size, restored, SIZE) == SIZE && !memcmp(restored, text, SIZE), "round trip");
    checksum = mix(mix(mix(checksum, size), huffman_size), range_size);
  }
  return report(checksum);
}
