// PCRE2's default tables of characters, which its own build copies to a name that ends in .c.

#include "pcre2_chartables.c.dist"
