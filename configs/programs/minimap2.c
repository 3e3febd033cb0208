// Indexes a genome with minimap2, and maps long noisy reads and short accurate ones to it.

#include "mmpriv.h"
#include "program.h"

// As by default, reads are mapped without aligning their bases, which would need SSE.
mm_reg1_t *mm_align_skeleton(void *memory, const mm_mapopt_t *options, const mm_idx_t *index, int size,
                             const char *read, int *count, mm_reg1_t *hits, mm128_t *anchors) {
  abort();
}

void mm_enlarge_cigar(mm_reg1_t *hit, uint32_t size) { abort(); }

enum { GENOME = 60000, LONGEST_READ = 6000 };

static char genome[GENOME + 1];

// Random stretches, and inexact copies of earlier ones.
static void generate_genome(void) {
  for (int at = 0; at < GENOME;) {
    int size = between(200, 2000), source = at > 5000 && chance(30) ? between(1, 3000) : 0;
    for (; size-- && at < GENOME; ++at, source += source > 0)
      genome[at] = source && chance(95) ? genome[source] : "ACGT"[below(4)];
  }
}

// Copies from either strand, with a substitution, an insertion or a deletion about every `gap` bases.
static void generate_read(char *read, int size, int origin, int gap) {
  bool reverse = chance(50);
  for (int at = 0, error = below(2 * gap); at < size; ++at) {
    int base = genome[origin++] >> 1 & 3;
    if (at == error) {
      base = below(4);
      origin += between(-1, 1);
      error += 1 + below(2 * gap);
    }
    read[reverse ? size - 1 - at : at] = (reverse ? "TGAC" : "ACTG")[base];
  }
}

static void map_reads(const char *preset, int reads, int longest, int gap) {
  mm_idxopt_t indexing;
  mm_mapopt_t mapping;
  CHECK(!mm_set_opt(NULL, &indexing, &mapping) && !mm_set_opt(preset, &indexing, &mapping));
  const char *sequence = genome, *name = "genome";
  mm_idx_t *index = mm_idx_str(indexing.w, indexing.k, 0, 10, 1, &sequence, &name);
  mm_mapopt_update(&mapping, index);
  mm_tbuf_t *buffer = mm_tbuf_init();
  int placed = 0;
  for (int at = 0; at < reads; ++at) {
    char read[LONGEST_READ];
    int size = between(longest / 2, longest), origin = below(GENOME - 2 * longest), count;
    generate_read(read, size, origin, gap);
    mm_reg1_t *hits = mm_map(index, size, read, &count, buffer, &mapping, "read");
    for (int hit = 0; hit < count; ++hit)
      sum_number(hits[hit].rs), sum_number(hits[hit].score);
    placed += count && abs(hits->rs - origin) < size;
    free(hits);
  }
  CHECK(placed > reads / 2);
  report("reads at their origin", placed);
  mm_tbuf_destroy(buffer);
  mm_idx_destroy(index);
}

int main(int count, char **arguments) {
  start(count, arguments);
  generate_genome();
  map_reads("map-ont", 20, LONGEST_READ, 15);
  map_reads("sr", 300, 250, 100);
}
