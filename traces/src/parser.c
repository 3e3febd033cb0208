// JSON: a generator, a recursive-descent parser, a printer and a query by wildcard and by spelling.
#include "sample.h"

enum { SIZE = 1 << 18, MAX_NODES = 1 << 14, MAX_DEPTH = 32, MAX_KEY = 31, NONE = -1 };

enum Kind { LITERAL, NUMBER, STRING, ARRAY, OBJECT };

typedef struct {
  enum Kind kind;
  int first_child, next_sibling;
  const char *key, *text;
  double number;
} Node;

typedef struct {
  const char *cursor, *error;
  char *strings;
  Node *nodes;
  int count, line;
} Parser;

static int is_digit(char letter) { return letter >= '0' && letter <= '9'; }

static int fail(Parser *parser, const char *error) {
  if (!parser->error) parser->error = error;
  return NONE;
}

static int accept(Parser *parser, char expected) {
  for (; *parser->cursor == ' ' || *parser->cursor == '\n' || *parser->cursor == '\t'; parser->cursor++)
    parser->line += *parser->cursor == '\n';
  if (*parser->cursor != expected) return 0;
  parser->cursor += expected != 0;
  return 1;
}

KERNEL double parse_number(Parser *parser) {
  const char *in = parser->cursor;
  int negative = *in == '-', exponent = 0;
  uint64_t digits = 0;
  for (in += negative; is_digit(*in); in++) digits = 10 * digits + (*in - '0');
  if (*in == '.')
    for (in++; is_digit(*in); in++, exponent--) digits = 10 * digits + (*in - '0');
  if ((*in | 32) == 'e') {
    int sign = *++in == '-' ? -1 : 1, written = 0;
    for (in += *in == '-' || *in == '+'; is_digit(*in) && written < 1000; in++)
      written = 10 * written + (*in - '0');
    exponent += sign * written;
  }
  double scale = 1, base = 10;
  for (int bits = abs(exponent); bits; bits >>= 1, base *= base)
    if (bits & 1) scale *= base;
  parser->cursor = in;
  double size = exponent < 0 ? digits / scale : digits * scale;
  return negative ? -size : size;
}

// Reads up to the closing quote, and returns the text as UTF-8.
KERNEL const char *parse_string(Parser *parser) {
  static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *in = parser->cursor, *escape;
  char *start = parser->strings, *out = start;
  for (; *in != '"'; in++) {
    if ((unsigned char)*in < ' ') return fail(parser, "unfinished string"), NULL;
    if (*in != '\\') {
      *out++ = *in;
    } else if (*++in == 'u') {
      unsigned point = 0;
      for (int i = 0; i < 4; i++) {
        int letter = *++in | 32;
        if (!is_digit(*in) && (letter < 'a' || letter > 'f')) return fail(parser, "bad digit"), NULL;
        point = 16 * point + (is_digit(*in) ? *in - '0' : letter - 'a' + 10);
      }
      if (point >= 0x800) *out++ = (char)(0xe0 | point >> 12), *out++ = (char)(0x80 | (point >> 6 & 63));
      else if (point >= 0x80) *out++ = (char)(0xc0 | point >> 6);
      *out++ = (char)(point >= 0x80 ? 0x80 | (point & 63) : point);
    } else if (*in && (escape = strchr(escapes, *in))) {
      *out++ = meanings[escape - escapes];
    } else {
      return fail(parser, "bad escape"), NULL;
    }
  }
  *out++ = 0;
  parser->cursor = in + 1, parser->strings = out;
  return start;
}

KERNEL int parse_value(Parser *parser, const char *key, int depth) {
  static const char *const literals[] = {"null", "true", "false"};
  if (depth == MAX_DEPTH || parser->count == MAX_NODES) return fail(parser, "too large");
  int index = parser->count++;
  Node *node = &parser->nodes[index];
  *node = (Node){LITERAL, NONE, NONE, key, NULL, 0};
  if (accept(parser, '"')) {
    node->kind = STRING;
    return (node->text = parse_string(parser)) ? index : NONE;
  }
  if (*parser->cursor == '-' || is_digit(*parser->cursor)) {
    node->kind = NUMBER, node->number = parse_number(parser);
    return index;
  }
  for (int i = 0; i < 3; i++) {
    if (strncmp(parser->cursor, literals[i], strlen(literals[i]))) continue;
    parser->cursor += strlen(node->text = literals[i]);
    return index;
  }
  if (accept(parser, '[')) node->kind = ARRAY;
  else if (accept(parser, '{')) node->kind = OBJECT;
  else return fail(parser, "expected a value");
  char closer = node->kind == ARRAY ? ']' : '}';
  if (accept(parser, closer)) return index;
  int *link = &node->first_child;
  do {
    const char *name = NULL;
    if (closer == '}' && !(accept(parser, '"') && (name = parse_string(parser)) && accept(parser, ':')))
      return fail(parser, "expected a key");
    if ((*link = parse_value(parser, name, depth + 1)) == NONE) return NONE;
    link = &parser->nodes[*link].next_sibling;
  } while (accept(parser, ','));
  return accept(parser, closer) ? index : fail(parser, "expected a comma");
}

static char *print_string(char *out, const char *text) {
  for (*out++ = '"'; *text; text++) {
    if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\') out += sprintf(out, "\\u%04x", *text);
    else *out++ = *text;
  }
  *out++ = '"';
  return out;
}

KERNEL char *print_value(const Node *nodes, int index, int indent, int step, char *out) {
  const Node *node = &nodes[index];
  if (node->key) out = print_string(out, node->key), *out++ = ':';
  if (node->kind == LITERAL) return out + sprintf(out, "%s", node->text);
  if (node->kind == NUMBER) return out + sprintf(out, "%.6g", node->number);
  if (node->kind == STRING) return print_string(out, node->text);
  *out++ = node->kind == ARRAY ? '[' : '{';
  for (int child = node->first_child; child != NONE; child = nodes[child].next_sibling) {
    if (child != node->first_child) *out++ = ',';
    *out++ = '\n';
    memset(out, ' ', indent + step);
    out = print_value(nodes, child, indent + step, step, out + indent + step);
  }
  *out++ = node->kind == ARRAY ? ']' : '}';
  return out;
}

static int matches(const char *pattern, const char *text) {
  const char *star = NULL, *resume = NULL;
  while (*text) {
    if (*pattern == '*') star = ++pattern, resume = text;
    else if (*pattern == '?' || *pattern == *text) pattern++, text++;
    else if (star) pattern = star, text = ++resume;
    else return 0;
  }
  while (*pattern == '*') pattern++;
  return !*pattern;
}

// Sums the numbers that lie anywhere below a key that matches `pattern`.
KERNEL double sum_matching(const Node *nodes, int index, const char *pattern, int inside, int *found) {
  double sum = 0;
  for (; index != NONE; index = nodes[index].next_sibling) {
    const Node *node = &nodes[index];
    int selected = inside || (node->key && matches(pattern, node->key));
    if (node->kind == NUMBER && selected) sum += node->number, ++*found;
    if (node->first_child != NONE) sum += sum_matching(nodes, node->first_child, pattern, selected, found);
  }
  return sum;
}

// The node whose key is the fewest edits away from `word`, for a "did you mean" message.
KERNEL int nearest_key(const Node *nodes, int count, const char *word) {
  int nearest = NONE, fewest = INT32_MAX, length = (int)strnlen(word, MAX_KEY), row[MAX_KEY + 1];
  for (int index = 0; index < count; index++) {
    const char *key = nodes[index].key;
    if (!key) continue;
    for (int column = 0; column <= length; column++) row[column] = column;
    for (; *key; key++) {
      int diagonal = row[0]++;
      for (int column = 1; column <= length; column++) {
        int replace = diagonal + (*key != word[column - 1]);
        int shift = 1 + (row[column] < row[column - 1] ? row[column] : row[column - 1]);
        diagonal = row[column];
        row[column] = replace < shift ? replace : shift;
      }
    }
    if (row[length] < fewest) fewest = row[length], nearest = index;
  }
  return nearest;
}

KERNEL char *invent_value(char *out, int depth, uint64_t *seed) {
  static const char *const keys[] = {"weight", "height", "name", "width", "caf\\u00e9", "tab\\t"};
  uint32_t choice = next_random(seed);
  if (depth == 0) {
    if (choice % 4 == 0) return out + sprintf(out, "\"%s %u\"", keys[choice % 6], choice % 100);
    if (choice % 4 == 1) return out + sprintf(out, "%s", choice & 4 ? "true" : "null");
    return out + sprintf(out, "%d.%ue-%u", (int)(choice % 2000) - 1000, choice % 7, choice % 3);
  }
  *out++ = choice & 1 ? '{' : '[';
  for (uint32_t member = 0, members = 2 + choice % 5; member < members; member++) {
    if (member) *out++ = ',';
    if (choice & 1) out += sprintf(out, "\"%s\": ", keys[(choice / 8 + member) % 6]);
    out = invent_value(out, next_random(seed) % 4 ? depth - 1 : 0, seed);
  }
  *out++ = choice & 1 ? '}' : ']';
  return out;
}

int main(void) {
  static char text[SIZE], printed[SIZE], strings[SIZE];
  static Node nodes[MAX_NODES];
  uint64_t seed = 11, checksum = 0;
  for (int document = 0; document < 8; document++) {
    *invent_value(text, 5, &seed) = 0;
    Parser first = {text, NULL, strings, nodes, 0, 1};
    require(parse_value(&first, NULL, 0) == 0 && accept(&first, 0), "parsing");
    *print_value(nodes, 0, 0, 2, printed) = 0;
    Parser second = {printed, NULL, strings, nodes, 0, 1};
    require(parse_value(&second, NULL, 0) == 0 && second.count == first.count, "parsing what was printed");
    int found = 0;
    checksum = mix_real(checksum, sum_matching(nodes, 0, "?e*t", 0, &found));
    checksum = mix(mix(mix(checksum, found), second.line), nearest_key(nodes, second.count, "hieght"));
  }
  Parser broken = {"[1, {\"a\" 2}]", NULL, strings, nodes, 0, 1};
  require(parse_value(&broken, NULL, 0) == NONE && !strcmp(broken.error, "expected a key"), "an error");
  return report(checksum);
}
