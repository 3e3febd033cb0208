// Assembles a WebAssembly module of small programs, and runs them with Wasm3 on generated memory.

#include "wasm3.h"
#include "program.h"

// Every function takes N, returns an integer and has these locals: integers, and from X on doubles.
enum { N, I, J, K, T, X, Y, Z };

// clang-format off
enum {
  END = 0x0b, ELSE = 0x05, RETURN = 0x0f, CALL = 0x10, SELECT = 0x1b,
  IS_ZERO = 0x45, LESS = 0x49, MORE = 0x4b, REAL_LESS = 0x63,
  ADD = 0x6a, SUBTRACT, MULTIPLY, REMAINDER = 0x70, AND, OR, XOR, LEFT, RIGHT = 0x76, ROTATE,
  REAL_ROOT = 0x9f, REAL_ADD, REAL_SUBTRACT, REAL_MULTIPLY, REAL_DIVIDE, TO_INTEGER = 0xaa, TO_REAL = 0xb7,
};

#define LEB(number) ((number) & 127) | 128, ((number) >> 7 & 127) | 128, (number) >> 14
#define INT(number) 0x41, LEB(number)
#define REAL(number) INT(number), TO_REAL
#define GET(local) 0x20, local
#define SET(local) 0x21, local
#define INCREASE(local, ...) GET(local), __VA_ARGS__, ADD, SET(local)
#define LOAD_BYTE(offset) 0x2d, 0, LEB(offset)
#define STORE_BYTE(offset) 0x3a, 0, LEB(offset)
#define LOAD(offset) INT(2), LEFT, 0x28, 2, LEB(offset)
#define IF 0x04, 0x40
#define WHILE(...) 0x02, 0x40, 0x03, 0x40, __VA_ARGS__, IS_ZERO, 0x0d, 1
#define REPEAT 0x0c, 0, END, END
#define FOR(local, limit) INT(0), SET(local), WHILE(GET(local), GET(limit), LESS)
#define NEXT(local) INCREASE(local, INT(1)), REPEAT

// The memory has text below SCRATCH, and zeros from there on.
enum { SCRATCH = 1 << 17, PAGES = 4 };

static const uint8_t fibonacci[] = {
  GET(N), INT(2), LESS, IF, GET(N), RETURN, END,
  GET(N), INT(1), SUBTRACT, CALL, 1, GET(N), INT(2), SUBTRACT, CALL, 1, ADD, SET(T),
};
static const uint8_t primes[] = {
  INT(2), SET(I),
  WHILE(GET(I), GET(N), LESS),
    GET(I), LOAD_BYTE(SCRATCH), IS_ZERO, IF,
      INCREASE(T, INT(1)), GET(I), SET(J),
      WHILE(GET(J), GET(N), LESS), GET(J), INT(1), STORE_BYTE(SCRATCH), INCREASE(J, GET(I)), REPEAT,
    END,
  NEXT(I),
};
static const uint8_t hash[] = {
  FOR(I, N),
    GET(T), GET(I), LOAD_BYTE(0), XOR, INT(40503), MULTIPLY, INT(13), ROTATE, SET(T),
    INCREASE(T, GET(T), INT(7), RIGHT, INT(4095), AND, LOAD(0)),
  NEXT(I),
};
static const uint8_t insertion_sort[] = {
  FOR(I, N),
    GET(I), LOAD_BYTE(0), SET(K), GET(I), SET(J),
    WHILE(GET(J), INT(0), MORE, GET(J), LOAD_BYTE(SCRATCH - 1), GET(K), MORE, AND),
      GET(J), GET(J), LOAD_BYTE(SCRATCH - 1), STORE_BYTE(SCRATCH), GET(J), INT(1), SUBTRACT, SET(J),
    REPEAT,
    GET(J), GET(K), STORE_BYTE(SCRATCH), INCREASE(T, GET(J)),
  NEXT(I),
};
static const uint8_t matrix_product[] = {
  FOR(I, N), FOR(J, N),
    REAL(0), SET(X),
    FOR(K, N),
      GET(I), GET(N), MULTIPLY, GET(K), ADD, LOAD_BYTE(0), TO_REAL,
      GET(K), GET(N), MULTIPLY, GET(J), ADD, LOAD_BYTE(9000), TO_REAL,
      REAL_MULTIPLY, GET(X), REAL_ADD, SET(X),
    NEXT(K),
    INCREASE(T, GET(X), REAL_ROOT, TO_INTEGER),
  NEXT(J), NEXT(I),
};
static const uint8_t logistic_map[] = {
  FOR(I, N),
    GET(I), LOAD_BYTE(0), INT(1), ADD, TO_REAL, REAL(300), REAL_DIVIDE, SET(X),
    GET(I), LOAD_BYTE(1), INT(900), ADD, TO_REAL, REAL(300), REAL_DIVIDE, SET(Y),
    FOR(J, N),
      REAL(1), GET(X), REAL_SUBTRACT, GET(X), REAL_MULTIPLY, GET(Y), REAL_MULTIPLY, SET(Z),
      INCREASE(T, GET(Z), GET(X), REAL_LESS), GET(Z), SET(X),
    NEXT(J),
  NEXT(I),
};
static const uint8_t common_divisors[] = {
  FOR(I, N),
    GET(I), LOAD(0), SET(J), GET(I), LOAD(400), SET(K),
    WHILE(GET(K)), GET(J), GET(K), REMAINDER, GET(K), SET(J), SET(K), REPEAT,
    INCREASE(T, GET(J)),
  NEXT(I),
};
static const uint8_t longest_word[] = {
  FOR(I, N),
    GET(I), LOAD_BYTE(0), INT(32), OR, INT(97), SUBTRACT, INT(26), LESS, IF,
      INCREASE(J, INT(1)),
    ELSE,
      GET(J), GET(T), GET(J), GET(T), MORE, SELECT, SET(T), INT(0), SET(J),
    END,
  NEXT(I),
};
// clang-format on

// Even seeds run the functions at even places, and odd seeds the others. Fibonacci calls itself by its place.
#define FUNCTION(code, argument) {#code, code, sizeof code, argument}
static const struct {
  const char *name;
  const uint8_t *code;
  size_t size;
  uint32_t argument;
} functions[] = {
    FUNCTION(common_divisors, 10000), FUNCTION(fibonacci, 25),        FUNCTION(primes, 100000),
    FUNCTION(hash, 120000),           FUNCTION(longest_word, 120000), FUNCTION(insertion_sort, 1000),
    FUNCTION(logistic_map, 400),      FUNCTION(matrix_product, 56),
};

#define PUT_BYTES(text, ...) put_bytes(text, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

static void put_section(Text *module, uint8_t id, Text entries) {
  PUT_BYTES(module, id, LEB(entries.size + 1), COUNT(functions));
  put_bytes(module, entries.data, entries.size);
}

static Text assemble(void) {
  Text module = new_text(8192), types = new_text(256), exports = new_text(1024), bodies = new_text(4096);
  for (size_t at = 0; at < COUNT(functions); ++at) {
    put_char(&types, 0);
    put_char(&exports, strlen(functions[at].name));
    put(&exports, functions[at].name);
    PUT_BYTES(&exports, 0, at);
    PUT_BYTES(&bodies, LEB(functions[at].size + 8), 2, T - N, 0x7f, Z - T, 0x7c);
    put_bytes(&bodies, functions[at].code, functions[at].size);
    PUT_BYTES(&bodies, GET(T), END);
  }
  // The magic number, the version and the one type.
  PUT_BYTES(&module, 0, 'a', 's', 'm', 1, 0, 0, 0, 1, 6, 1, 0x60, 1, 0x7f, 1, 0x7f);
  put_section(&module, 3, types);
  // The memory.
  PUT_BYTES(&module, 5, 3, 1, 0, PAGES);
  put_section(&module, 7, exports);
  put_section(&module, 10, bodies);
  return module;
}

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  Text bytes = assemble();
  IM3Environment environment = m3_NewEnvironment();
  IM3Runtime runtime = m3_NewRuntime(environment, 1 << 16, NULL);
  IM3Module module;
  CHECK(!m3_ParseModule(environment, &module, (uint8_t *)bytes.data, bytes.size));
  CHECK(!m3_LoadModule(runtime, module));
  uint32_t size;
  memcpy(m3_GetMemory(runtime, &size, 0), generate_archive(SCRATCH).data, SCRATCH);
  for (size_t at = seed % 2; at < COUNT(functions); at += 2) {
    IM3Function function;
    uint32_t result;
    CHECK(!m3_FindFunction(&function, runtime, functions[at].name));
    CHECK(!m3_CallV(function, functions[at].argument) && !m3_GetResultsV(function, &result));
    sum_number(result);
    report(functions[at].name, result);
  }
  m3_FreeRuntime(runtime);
  m3_FreeEnvironment(environment);
}
