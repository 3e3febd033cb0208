// Keeps more integers alive than any target has registers, so that the construct under test meets
// eviction, splitting and spilling. The programs here are only compiled, and need no system headers.
#define EIGHT(DO, row) DO(row, 0) DO(row, 1) DO(row, 2) DO(row, 3) DO(row, 4) DO(row, 5) DO(row, 6) DO(row, 7)
#define EACH(DO) EIGHT(DO, 0) EIGHT(DO, 1) EIGHT(DO, 2) EIGHT(DO, 3) EIGHT(DO, 4)

// Each expects `volatile TYPE *memory` in scope; volatile keeps the values in scalar registers.
#define LOAD(row, column) __typeof__(memory[0] + 0) v##row##column = memory[8 * row + column];
#define STIR(row, column) v##row##column = v##row##column * v0##column + v##row##0;
#define STORE(row, column) memory[8 * row + column] = v##row##column;
