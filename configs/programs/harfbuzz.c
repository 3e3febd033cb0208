// Shapes lines of text with HarfBuzz, in a generated font with ligatures, alternates, kerning and accents.

#include "hb.h"
#include "program.h"

// The glyph of an ASCII character is its code. The alternates of a to z, the accents and the ligatures
// follow.
enum { LETTERS = 26, ALTERNATES = 128, MARKS = 160, MARK_COUNT = 16, LIGATURES = 176, GLYPHS = 256 };

// The table that is being written, in big-endian words.
static Text table;

// Returns where they start.
static size_t put_fields(const int *fields, size_t count) {
  for (size_t at = 0; at < count; ++at)
    put_char(&table, fields[at] >> 8), put_char(&table, fields[at]);
  return table.size - 2 * count;
}

static void put_zeros(size_t count) { extend(&table, 2 * count); }

#define FIELDS(...) put_fields((int[]){__VA_ARGS__}, COUNT(((int[]){__VA_ARGS__})))
#define TAG(name) (name)[0] << 8 | (name)[1], (name)[2] << 8 | (name)[3]

// Makes a field of the structure at `base` the offset of what comes next.
static void point_here(size_t base, int field) {
  table.data[base + 2 * field] = (table.size - base) >> 8;
  table.data[base + 2 * field + 1] = table.size - base;
}

static void put_coverage(size_t base, int field, int first, int last) {
  point_here(base, field);
  FIELDS(2, 1, first, last, 0);
}

static void put_ligatures(void) {
  size_t base = FIELDS(1, 0, LETTERS);
  put_zeros(LETTERS);
  put_coverage(base, 1, 'a', 'z');
  for (int letter = 0; letter < LETTERS; ++letter) {
    point_here(base, 3 + letter);
    FIELDS(2, 6, 14, LIGATURES + 2 * letter, 3, "aeio"[below(4)], "tnsr"[below(4)]);
    FIELDS(LIGATURES + 2 * letter + 1, 2, between('a', 'z'));
  }
}

static void put_alternates(void) { put_coverage(FIELDS(1, 0, ALTERNATES - 'a'), 1, 'a', 'z'); }

// Applies the first lookup to a letter at the end of a word.
static void put_final_forms(void) {
  size_t base = FIELDS(3, 1, 0, 1, 0, 1, 0, 1, 0, 0);
  put_coverage(base, 2, 'a', 'z');
  put_coverage(base, 4, 'e', 't');
  put_coverage(base, 6, ' ', '.');
}

static void put_class_kerning(void) {
  enum { CLASSES = 12 };
  size_t base = FIELDS(2, 0, 4, 0, 0, 0, CLASSES, CLASSES);
  for (int pair = 0; pair < CLASSES * CLASSES; ++pair)
    FIELDS(chance(50) ? between(-60, 20) : 0);
  put_coverage(base, 1, 'A', MARKS - 1);
  for (int field = 4; field <= 5; ++field) {
    point_here(base, field);
    FIELDS(1, 0, GLYPHS);
    for (int glyph = 0; glyph < GLYPHS; ++glyph)
      FIELDS(below(CLASSES));
  }
}

static void put_pair_kerning(void) {
  size_t base = FIELDS(1, 0, 4, 0, LETTERS);
  put_zeros(LETTERS);
  put_coverage(base, 1, 'a', 'z');
  for (int letter = 0; letter < LETTERS; ++letter) {
    point_here(base, 5 + letter);
    FIELDS(8);
    for (int pair = 0; pair < 8; ++pair)
      FIELDS('a' + 3 * pair + below(3), between(-30, 30));
  }
}

// In each array, all glyphs share the anchor that follows it.
static void put_accents(void) {
  size_t base = FIELDS(1, 0, 0, 1, 0, 0);
  put_coverage(base, 1, MARKS, MARKS + MARK_COUNT - 1);
  put_coverage(base, 2, 'A', MARKS - 1);
  point_here(base, 4);
  FIELDS(MARK_COUNT);
  for (int mark = 0; mark < MARK_COUNT; ++mark)
    FIELDS(0, 2 + 4 * MARK_COUNT);
  FIELDS(1, 100, 0);
  point_here(base, 5);
  FIELDS(MARKS - 'A');
  for (int glyph = 'A'; glyph < MARKS; ++glyph)
    FIELDS(2 + 2 * (MARKS - 'A'));
  FIELDS(1, 250, 600);
}

// Each feature has one lookup, of one subtable.
enum { FEATURES = 3, IGNORE_MARKS = 8 };
typedef struct {
  const char *tag;
  int type, flags;
  void (*put_subtable)(void);
} Feature;

static void put_layout(const Feature features[FEATURES]) {
  FIELDS(1, 0, 10, 0, 0);
  FIELDS(1, TAG("latn"), 8, 4, 0, 0, 0xffff, FEATURES, 0, 1, 2);
  point_here(0, 3);
  FIELDS(FEATURES);
  for (int at = 0; at < FEATURES; ++at)
    FIELDS(TAG(features[at].tag), 2 + 6 * (FEATURES + at));
  for (int at = 0; at < FEATURES; ++at)
    FIELDS(0, 1, at);
  point_here(0, 4);
  size_t lookups = FIELDS(FEATURES, 0, 0, 0);
  for (int at = 0; at < FEATURES; ++at) {
    point_here(lookups, 1 + at);
    FIELDS(features[at].type, features[at].flags, 1, 8);
    features[at].put_subtable();
  }
}

static void add_table(hb_face_t *builder, const char *tag) {
  hb_blob_t *blob = hb_blob_create(table.data, table.size, HB_MEMORY_MODE_DUPLICATE, NULL, NULL);
  CHECK(hb_face_builder_add_table(builder, hb_tag_from_string(tag, 4), blob));
  hb_blob_destroy(blob);
  memset(table.data, 0, table.size);
  table.size = 0;
}

static hb_font_t *generate_font(void) {
  hb_face_t *builder = hb_face_builder_create();
  table = new_text(1 << 14);
  FIELDS(1, 0, 1, 0, 0, 0, 0x5f0f, 0x3cf5, 0, 1000), put_zeros(17);
  add_table(builder, "head");
  FIELDS(0, 0x5000, GLYPHS);
  add_table(builder, "maxp");
  FIELDS(1, 0, 800, -200), put_zeros(13);
  FIELDS(GLYPHS);
  add_table(builder, "hhea");
  for (int glyph = 0; glyph < GLYPHS; ++glyph)
    FIELDS(between(250, 700), 20);
  add_table(builder, "hmtx");
  FIELDS(0, 1, 3, 10, 0, 12, 12, 0, 0, 40, 0, 0, 0, 2);
  FIELDS(0, ' ', 0, '~', 0, ' ', 0, 0x300, 0, 0x300 + MARK_COUNT - 1, 0, MARKS);
  add_table(builder, "cmap");
  FIELDS(1, 0, 12, 0, 0, 0, 2, 3, ' ', MARKS - 1, 1, MARKS, LIGATURES - 1, 3, LIGATURES, GLYPHS - 1, 2);
  add_table(builder, "GDEF");
  put_layout((Feature[]){{"salt", 1, 0, put_alternates},
                         {"liga", 4, IGNORE_MARKS, put_ligatures},
                         {"calt", 6, IGNORE_MARKS, put_final_forms}});
  add_table(builder, "GSUB");
  put_layout((Feature[]){{"kern", 2, IGNORE_MARKS, put_class_kerning},
                         {"dist", 2, IGNORE_MARKS, put_pair_kerning},
                         {"mark", 4, 0, put_accents}});
  add_table(builder, "GPOS");
  return hb_font_create(hb_face_create(hb_face_reference_blob(builder), 0));
}

int main(int count, char **arguments) {
  static const char *const accented[] = {"\xc3\xa9 ", "\xc3\xbc", "o\xcc\x82\xcc\x81 ", "\xc3\xb1"};
  start(count, arguments);
  hb_font_t *font = generate_font();
  hb_buffer_t *buffer = hb_buffer_create();
  hb_feature_t alternates = {HB_TAG('s', 'a', 'l', 't'), 1, 0, 10};
  Text line = new_text(4096);
  size_t ligatures = 0, attached = 0;
  for (int lines = 0; lines < 700; ++lines) {
    line.size = 0;
    for (bool foreign = chance(30); line.size < 40; put(&line, foreign ? PICK(accented) : " "))
      put_words(&line, between(1, 6));
    put_sentence(&line);
    hb_buffer_clear_contents(buffer);
    hb_buffer_add_utf8(buffer, line.data, line.size - 1, 0, -1);
    hb_buffer_set_language(buffer, hb_language_from_string("en", -1));
    hb_buffer_guess_segment_properties(buffer);
    hb_shape(font, buffer, &alternates, chance(10));
    unsigned glyphs;
    hb_glyph_info_t *infos = hb_buffer_get_glyph_infos(buffer, &glyphs);
    hb_glyph_position_t *positions = hb_buffer_get_glyph_positions(buffer, NULL);
    for (unsigned at = 0; at < glyphs; ++at) {
      sum_number(infos[at].codepoint << 16 ^ positions[at].x_advance);
      ligatures += infos[at].codepoint >= LIGATURES;
      attached += positions[at].y_offset == 600;
    }
  }
  CHECK(ligatures && attached);
  report("ligatures", ligatures);
  report("attached accents", attached);
}
