// Hash functions of several shapes, and structures built on them. None is fit for cryptography.
#include "sample.h"

enum { BLOCK = 64, SIZE = 1 << 15 };

static uint32_t rotate32(uint32_t word, int count) { return word << count | word >> (32 - count); }
static uint64_t rotate64(uint64_t word, int count) { return word << count | word >> (64 - count); }

static uint64_t load64(const uint8_t *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

static uint64_t folded_product(uint64_t left, uint64_t right) {
  unsigned __int128 product = (unsigned __int128)left * right;
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline void stir(uint32_t *a, uint32_t *b, uint32_t *c, uint32_t *d) {
  *a += *b, *d = rotate32(*d ^ *a, 13);
  *c += *d, *b = rotate32(*b ^ *c, 9);
}

// Adds, rotates and xors sixteen words: more than x86-64 has registers.
KERNEL void permute(uint32_t state[16], int rounds) {
  uint32_t w[16];
  memcpy(w, state, sizeof w);
  for (int round = 0; round < rounds; round++) {
    w[0] ^= (uint32_t)round;
    stir(w + 0, w + 4, w + 8, w + 12), stir(w + 1, w + 5, w + 9, w + 13);
    stir(w + 2, w + 6, w + 10, w + 14), stir(w + 3, w + 7, w + 11, w + 15);
    stir(w + 5, w + 10, w + 15, w + 0), stir(w + 6, w + 11, w + 12, w + 1);
    stir(w + 7, w + 8, w + 13, w + 2), stir(w + 4, w + 9, w + 14, w + 3);
  }
  for (int i = 0; i < 16; i++) state[i] += w[i];
}

// A sponge's permutation on a 5 by 5 grid of words, which strains even 31 registers.
KERNEL void permute_grid(uint64_t state[25], int rounds) {
  uint64_t grid[25], moved[25], parity[5];
  memcpy(grid, state, sizeof grid);
  for (int round = 0; round < rounds; round++) {
#pragma GCC unroll 5
    for (int x = 0; x < 5; x++)
      parity[x] = grid[x] ^ grid[x + 5] ^ grid[x + 10] ^ grid[x + 15] ^ grid[x + 20];
#pragma GCC unroll 25
    for (int i = 0; i < 25; i++) moved[(7 * i + 3) % 25] = rotate64(grid[i] ^ parity[(i + 1) % 5], 2 * i + 1);
#pragma GCC unroll 25
    for (int i = 0; i < 25; i++) grid[i] = moved[i] + (~moved[(i + 1) % 25] & moved[(i + 6) % 25]);
    grid[0] ^= (uint64_t)round;
  }
  memcpy(state, grid, sizeof grid);
}

// Eight chained words and a message schedule, in the manner of the Merkle-Damgard hashes.
KERNEL void absorb_blocks(uint32_t state[8], const uint8_t *data, size_t blocks) {
  for (; blocks; blocks--, data += BLOCK) {
    uint32_t schedule[16];
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
    memcpy(schedule, data, BLOCK);
    for (uint32_t step = 0; step < 48; step++) {
      uint32_t word = schedule[step % 16];
      schedule[step % 16] += rotate32(schedule[(step + 3) % 16], 11) ^ (schedule[(step + 10) % 16] >> 5);
      uint32_t upper = h + (e & f) + (~e & g) + rotate32(e, 7) + word + step * 0x9e3779b9u;
      uint32_t lower = (a ^ b ^ c) + rotate32(a, 19);
      h = g, g = f, f = e, e = d + upper, d = c, c = b, b = a, a = upper + lower;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
  }
}

// A fast hash with four independent lanes of wide multiplications.
KERNEL uint64_t hash_bytes(const uint8_t *data, size_t size, uint64_t seed) {
  static const uint64_t keys[4] = {0x8f3a5c1d7e92b64bu, 0xd1b7e4a93c6f0825u, 0x6c29f8d35a17be43u,
                                   0xb5e0934f1d8c7a69u};
  uint64_t lanes[4] = {seed, ~seed, seed + size, seed - size};
  for (; size >= BLOCK; size -= BLOCK, data += BLOCK)
    for (int i = 0; i < 4; i++)
      lanes[i] = folded_product(load64(data + 16 * i) ^ keys[i], load64(data + 16 * i + 8) ^ lanes[i]);
  for (; size >= 8; size -= 8, data += 8) lanes[0] = folded_product(load64(data) ^ lanes[0], keys[1]);
  while (size--) lanes[1] = (lanes[1] ^ *data++) * keys[2];
  return folded_product(lanes[0] ^ lanes[2] ^ keys[0], lanes[1] ^ lanes[3] ^ keys[3]);
}

// Evaluates the words as a polynomial at `key`, modulo 2^130 - 5, in five limbs of 26 bits.
KERNEL uint64_t hash_polynomial(const uint32_t *words, size_t count, const uint32_t key[5]) {
  uint64_t sum[5] = {0};
  for (; count >= 5; count -= 5, words += 5) {
    uint64_t product[5] = {0}, carry = 0;
    for (int i = 0; i < 5; i++) sum[i] += words[i] & 0x3ffffff;
#pragma GCC unroll 5
    for (int i = 0; i < 5; i++)
      for (int j = 0; j < 5; j++) product[(i + j) % 5] += sum[i] * key[j] * (i + j >= 5 ? 5 : 1);
    for (int i = 0; i < 5; i++) {
      carry += product[i];
      sum[i] = carry & 0x3ffffff;
      carry >>= 26;
    }
    sum[0] += 5 * carry;
  }
  return sum[0] ^ sum[1] << 10 ^ sum[2] << 20 ^ sum[3] << 30 ^ sum[4] << 38;
}

// Cuts where a rolling hash of the content says so, and records a digest of each chunk.
KERNEL size_t cut_chunks(const uint8_t *data, size_t size, size_t shortest, size_t longest, uint64_t mask,
                         uint64_t *digests) {
  size_t count = 0, start = 0;
  uint64_t rolling = 0;
  for (size_t end = 1; end <= size; end++) {
    rolling = (rolling << 1) + data[end - 1] * 0x9e3779b97f4a7c15u;
    size_t length = end - start;
    if ((length >= shortest && (rolling >> 32 & mask) == 0) || length == longest || end == size) {
      digests[count++] = hash_bytes(data + start, length, 0);
      start = end, rolling = 0;
    }
  }
  return count;
}

// Open addressing, in which a key that is further from home takes the slot. A count of 0 marks a free one.
typedef struct {
  uint64_t *keys;
  uint32_t *counts;
  size_t capacity, used;
} Table;

static void place(Table *table, uint64_t key, uint32_t count) {
  size_t mask = table->capacity - 1, slot = key & mask;
  for (size_t distance = 0; table->counts[slot]; distance++, slot = (slot + 1) & mask) {
    uint64_t resident = table->keys[slot];
    uint32_t resident_count = table->counts[slot];
    if (resident == key) {
      table->counts[slot] += count;
      return;
    }
    if (((slot - resident) & mask) < distance) {
      table->keys[slot] = key, table->counts[slot] = count;
      key = resident, count = resident_count, distance = (slot - resident) & mask;
    }
  }
  table->keys[slot] = key, table->counts[slot] = count;
  table->used++;
}

KERNEL void grow(Table *table) {
  Table old = *table;
  size_t capacity = old.capacity ? 2 * old.capacity : 16;
  *table = (Table){calloc(capacity, sizeof(uint64_t)), calloc(capacity, sizeof(uint32_t)), capacity, 0};
  require(table->keys && table->counts, "memory");
  for (size_t slot = 0; slot < old.capacity; slot++)
    if (old.counts[slot]) place(table, old.keys[slot], old.counts[slot]);
  free(old.keys);
  free(old.counts);
}

KERNEL void count_shingles(Table *table, const uint8_t *data, size_t size, size_t width, uint64_t seed) {
  for (size_t start = 0; start + width <= size; start++) {
    if (4 * table->used >= 3 * table->capacity) grow(table);
    place(table, hash_bytes(data + start, width, seed), 1);
  }
}

// Adds each key to a Bloom filter, and returns how many seemed to be there already.
KERNEL size_t filter_repeats(uint8_t *filter, uint64_t bits, int probes, const uint64_t *keys, size_t count) {
  size_t repeats = 0;
  for (size_t i = 0; i < count; i++) {
    uint64_t position = keys[i], stride = rotate64(keys[i], 32) | 1;
    int present = 1;
    for (int probe = 0; probe < probes; probe++, position += stride) {
      uint64_t bit = position % bits;
      present &= filter[bit / 8] >> bit % 8;
      filter[bit / 8] |= (uint8_t)(1 << bit % 8);
    }
    repeats += present;
  }
  return repeats;
}

int main(void) {
  static uint32_t words[SIZE / 4], state[16];
  static uint64_t digests[SIZE / 32 + 1], grid[25];
  static uint8_t filter[1000];
  static const uint32_t key[5] = {0x1234567, 0x2abcdef, 0x0fedcba, 0x3141592, 0x0271828};
  uint64_t seed = 1;
  for (int i = 0; i < SIZE / 4; i++) words[i] = i < SIZE / 8 ? next_random(&seed) : words[i - SIZE / 8];
  const uint8_t *data = (const uint8_t *)words;

  absorb_blocks(state, data, SIZE / BLOCK);
  permute(state, 12);
  memcpy(grid, state, sizeof state);
  permute_grid(grid, 24);
  uint64_t checksum = hash_bytes((const uint8_t *)grid, sizeof grid, hash_polynomial(words, 999, key));

  size_t chunks = cut_chunks(data, SIZE, 32, 512, 63, digests);
  size_t repeats = filter_repeats(filter, 8 * sizeof filter, 5, digests, chunks);
  require(repeats > chunks / 3, "the second half repeats the first");
  Table table = {0};
  count_shingles(&table, data, SIZE, 11, checksum);
  require(table.used == SIZE / 2, "distinct shingles");
  free(table.keys);
  free(table.counts);
  return report(mix(mix(checksum, chunks), repeats));
}
