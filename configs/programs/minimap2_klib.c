// minimap2's copies of klib, which the corpus leaves out because another project has them too.

#include "kalloc.c"
#include "kthread.c"
#include "misc.c"
