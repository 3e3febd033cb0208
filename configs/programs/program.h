// What the drivers share: random numbers, generated input and a checksum. It is valid C and C++.
// All of it is cheap, so that a run's instructions are the library's.

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PICK(array) ((array)[below(COUNT(array))])
#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

__attribute__((noreturn)) static inline void fail(int line, const char *what) {
  fprintf(stderr, "the check in line %d failed: %s\n", line, what);
  exit(1);
}

// Memory that has the same addresses in every build, for libraries that hash them. It is never freed.
static inline void *allocate_fixed(size_t size) {
  static char *next, *end;
  if (!next) {
    size_t capacity = 64 << 20;
    next = (char *)mmap((void *)0x200000000, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                        -1, 0);
    CHECK(next != MAP_FAILED);
    end = next + capacity;
  }
  size = (size + 15) / 16 * 16;
  CHECK(size <= (size_t)(end - next));
  next += size;
  return next - size;
}

// Random numbers, from a linear congruential generator.

static uint64_t random_state;

static inline uint32_t below(uint32_t bound) {
  random_state = random_state * 6364136223846793005u + 1;
  return (random_state >> 32) * bound >> 32;
}

static inline int between(int least, int most) { return least + (int)below(most - least + 1); }
static inline bool chance(unsigned percent) { return below(100) < percent; }
static inline double uniform(double from, double to) {
  return from + (to - from) * below(1 << 30) / (1 << 30);
}

// Small numbers are far more common than large ones, as the ranks of words are.
static inline uint32_t skewed(unsigned bits) { return below(2u << below(bits)); }

// The checksum of everything that a run has computed so far.

static uint64_t checksum;

static inline void sum_number(uint64_t number) {
  checksum = ((checksum << 23 | checksum >> 41) ^ number) * 0x9e3779b97f4a7c15u + 1;
}

// The last bits are dropped, since they may differ between the variants of libm.
static inline void sum_real(double number) { sum_number((int64_t)(number * 4096)); }

static inline void sum_bytes(const void *data, size_t size) {
  const unsigned char *at = (const unsigned char *)data;
  for (uint64_t word; size >= sizeof word; at += sizeof word, size -= sizeof word) {
    memcpy(&word, at, sizeof word);
    sum_number(word);
  }
  while (size--)
    sum_number(*at++);
}

static inline void report(const char *what, size_t count) {
  printf("%s: %zu, checksum %016llx\n", what, count, (unsigned long long)checksum);
}

// Generated input. A Text has a fixed capacity and starts as zeros, so it ends with one unless it is reused.

typedef struct {
  char *data;
  size_t size, capacity;
} Text;

static inline Text new_text(size_t capacity) {
  Text text = {(char *)calloc(capacity, 1), 0, capacity};
  CHECK(text.data);
  return text;
}

// Where the next `size` bytes go, with room for a few more.
static inline char *extend(Text *text, size_t size) {
  CHECK(text->size + size + 32 < text->capacity);
  text->size += size;
  return text->data + text->size - size;
}

static inline void put_bytes(Text *text, const void *data, size_t size) {
  memcpy(extend(text, size), data, size);
}
static inline void put(Text *text, const char *string) { put_bytes(text, string, strlen(string)); }
static inline void put_char(Text *text, char letter) { *extend(text, 1) = letter; }

static inline void put_number(Text *text, uint32_t number) {
  size_t digits = 1;
  for (uint32_t rest = number; rest >= 10; rest /= 10)
    ++digits;
  for (char *at = extend(text, digits); digits--; number /= 10)
    at[digits] = '0' + number % 10;
}

typedef struct {
  char letters[15];
  uint8_t size;
} Word;

enum { VOCABULARY_BITS = 11 };
static Word vocabulary[1 << VOCABULARY_BITS];

static inline void put_word_of_rank(Text *text, uint32_t rank) {
  memcpy(extend(text, vocabulary[rank].size), vocabulary[rank].letters, sizeof vocabulary->letters);
}

static inline void put_word(Text *text) { put_word_of_rank(text, skewed(VOCABULARY_BITS)); }

static inline void put_words(Text *text, int count) {
  put_word(text);
  while (--count > 0) {
    put_char(text, ' ');
    put_word(text);
  }
}

static inline void put_sentence(Text *text) {
  size_t first = text->size;
  put_words(text, between(3, 9));
  text->data[first] += 'A' - 'a';
  while (chance(40)) {
    put(text, ", ");
    put_words(text, between(2, 7));
  }
  put(text, chance(25) ? ".\n" : ". ");
}

// A line of a web server's log.
static inline void put_log_line(Text *text) {
  static const char *const methods[] = {"GET", "GET", "GET", "POST", "PUT"};
  static const char *const endings[] = {".html\" 200 ", ".png\" 200 ", "?page=2\" 304 ", "/\" 404 "};
  static uint32_t seconds = 1700000000;
  put(text, "10.0.");
  put_number(text, skewed(4));
  put_char(text, '.');
  put_number(text, skewed(8));
  put(text, " [");
  put_number(text, seconds += skewed(5));
  put(text, "] \"");
  put(text, PICK(methods));
  put_char(text, ' ');
  for (int depth = between(1, 3); depth--;) {
    put_char(text, '/');
    put_word(text);
  }
  put(text, PICK(endings));
  put_number(text, skewed(16));
  put_char(text, ' ');
  put_word(text);
  put(text, "@example.org\n");
}

// An order of a shop, as a JSON object with every type of value.
static inline void put_order(Text *text, uint32_t id) {
  static const char *const notes[] = {
      " \\\"urgent\\\"\\n", " caf\\u00e9", " na\xc3\xafve \xe2\x82\xac", "", "", ""};
  put(text, "{\"id\": ");
  put_number(text, id);
  put(text, ", \"customer\": {\"name\": \"");
  put_words(text, 2);
  put(text, "\", \"city\": \"");
  put_word_of_rank(text, 100 + skewed(5));
  put(text, chance(70) ? "\"}, \"paid\": true, \"note\": " : "\"}, \"paid\": false, \"note\": ");
  if (chance(60)) {
    put_char(text, '"');
    put_words(text, between(2, 12));
    put(text, PICK(notes));
    put_char(text, '"');
  } else {
    put(text, "null");
  }
  put(text, ",\n  \"items\": [");
  for (int items = between(1, 4); items--;) {
    put(text, "{\"product\": \"");
    put_word(text);
    put(text, "\", \"count\": ");
    put_number(text, 1 + skewed(5));
    put(text, ", \"price\": ");
    put_number(text, skewed(10));
    put_char(text, '.');
    put_number(text, below(100));
    put(text, items ? "}, " : "}");
  }
  put(text, "], \"position\": [-");
  put_number(text, below(180));
  put_char(text, '.');
  put_number(text, below(1000000000));
  put(text, ", ");
  put_number(text, below(900000));
  put(text, "e-4]}");
}

static inline Text generate_orders(uint32_t count) {
  Text text = new_text(1024 * (count + 1));
  for (uint32_t id = 0; id < count; ++id) {
    put(&text, id ? ",\n" : "[");
    put_order(&text, id);
  }
  put(&text, "]");
  return text;
}

// What a compressor meets: stretches of prose, logs, JSON and binary tables. It has at least `size` bytes.
static inline Text generate_archive(size_t size) {
  Text text = new_text(size + 16384);
  for (uint32_t stretch = 0, id = 0; text.size < size; ++stretch)
    for (size_t end = text.size + between(1000, 8000); text.size < end; ++id) {
      if (stretch % 5 == 1) {
        put_log_line(&text);
      } else if (stretch % 5 == 3) {
        put_order(&text, id);
      } else if (stretch % 10 == 4) {
        uint32_t row[] = {id, skewed(20), stretch, skewed(3) << 8};
        put_bytes(&text, row, sizeof row);
      } else {
        put_sentence(&text);
      }
    }
  return text;
}

// Seeds the generator from the command line, and invents the words of a language. Returns the seed.
static inline unsigned long start(int count, char **arguments) {
  char *end = NULL;
  unsigned long seed = count == 2 ? strtoul(arguments[1], &end, 10) : 0;
  if (!end || end == arguments[1] || *end) {
    fprintf(stderr, "usage: %s SEED\n", arguments[0]);
    exit(2);
  }
  random_state = (seed + 1) * 0x9e3779b97f4a7c15u;
  for (size_t rank = 0; rank < COUNT(vocabulary); ++rank) {
    Word *word = &vocabulary[rank];
    int size = rank < 16 ? between(2, 4) : rank < 256 ? between(3, 8) : between(4, 12);
    for (bool vowel = chance(30); word->size < size; vowel = !vowel && chance(80))
      word->letters[word->size++] =
          vowel ? "eeeaaoiiuy"[below(10)] : "tttnnsssrrhhlldcmfpgwbvkxjqz"[below(28)];
  }
  return seed;
}
