// jq's functions in C, which the corpus leaves out because they include a generated file.

#include "src/builtin.c"
