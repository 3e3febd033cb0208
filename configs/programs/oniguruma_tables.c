// The parts of Oniguruma that the corpus leaves out, which are little more than tables.

#include "ascii.c"
#include "unicode_fold1_key.c"
#define hash hash_of_fold2
#include "unicode_fold2_key.c"
#undef hash
#define hash hash_of_fold3
#include "unicode_fold3_key.c"
#undef hash
#define hash hash_of_unfold
#include "unicode_unfold_key.c"
