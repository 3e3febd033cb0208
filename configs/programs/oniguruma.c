// Searches prose, logs and JSON in UTF-8 with Oniguruma, and splits them into tokens as a highlighter does.

#include "oniguruma.h"
#include "program.h"

enum { SIZE = 45000 };

// Even seeds take the patterns at even places, and odd seeds the others.
static const char *const patterns[] = {
    R"((?<user>[[:alnum:]._]+)@(?<domain>\w+\.[a-z]{2,4}))",
    R"(^(\d+(?:\.\d+){3}) \[\d+\] .(GET|P[A-Z]+) (/[^/\s]+)+)",
    R"((?i)\b(?:ta|ne|s[aeiou])\w+?[nrs]\b)",
    R"((?i)\b(\w{2})\w*\W+\k<1>)",
    R"((?<list>\[(?:[^\[\]]|\g<list>)*\]))",
    R"(\p{Upper}\p{Lower}*(?:,? \p{Alpha}+)+\.)",
    R"((?<=: )-?\d+(?:\.\d+)?(?![\d.]))",
    R"((?<![a-z])(?>[a-z]+)(?=.{0,20}\d{3}))",
};

static const char *const tokens[] = {
    R"(\x22(?:\\.|[^\x22\\])*\x22)",
    R"(\b(?:true|false|null)\b)",
    R"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)",
    R"([[:alpha:]_]\w*)",
    R"([{}\[\]:,])",
};

static regex_t *compile(const char *pattern) {
  regex_t *compiled;
  OnigErrorInfo error;
  const UChar *text = (const UChar *)pattern;
  CHECK(onig_new(&compiled, text, text + strlen(pattern), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8,
                 ONIG_SYNTAX_DEFAULT, &error) == ONIG_NORMAL);
  return compiled;
}

static size_t search(const char *pattern, const UChar *text, const UChar *end) {
  regex_t *compiled = compile(pattern);
  OnigRegion *region = onig_region_new();
  size_t found = 0;
  for (const UChar *at = text; onig_search(compiled, text, end, at, end, region, ONIG_OPTION_NONE) >= 0;
       ++found) {
    sum_number(region->beg[region->num_regs - 1]);
    at = text + region->end[0];
  }
  onig_region_free(region, 1);
  onig_free(compiled);
  return found;
}

static size_t highlight(const UChar *text, const UChar *end) {
  regex_t *compiled[COUNT(tokens)];
  for (size_t at = 0; at < COUNT(tokens); ++at)
    compiled[at] = compile(tokens[at]);
  OnigRegSet *set;
  CHECK(onig_regset_new(&set, COUNT(tokens), compiled) == ONIG_NORMAL);
  size_t found = 0;
  for (const UChar *at = text; at < end; ++found) {
    int position, kind = onig_regset_search(set, text, end, at, end, ONIG_REGSET_POSITION_LEAD,
                                            ONIG_OPTION_NONE, &position);
    if (kind < 0)
      break;
    sum_number(kind);
    at = text + onig_regset_get_region(set, kind)->end[0];
  }
  onig_regset_free(set);
  return found;
}

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  Text input = new_text(2 * SIZE), pattern = new_text(1024);
  for (uint32_t id = 0; input.size < SIZE; ++id) {
    put_log_line(&input);
    put_sentence(&input);
    put_order(&input, id);
    put_char(&input, '\n');
  }
  const UChar *text = (UChar *)input.data, *end = text + input.size;
  CHECK(onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1) == ONIG_NORMAL);
  for (size_t at = seed % 2; at < COUNT(patterns); at += 2)
    report("matches", search(patterns[at], text, end));
  report("tokens", highlight(text, (UChar *)strchr(input.data + SIZE / 4, '\n')));

  // Many searches for words, as in an editor.
  size_t found = 0;
  for (int at = 0; at < 40; ++at) {
    pattern.size = 0;
    put(&pattern, chance(25) ? "(?i)" : "");
    put_word(&pattern);
    put(&pattern, chance(50) ? "[a-z]*" : "(?:s|ed)?\\b");
    put_char(&pattern, 0);
    found += search(pattern.data, text, end);
  }
  report("matches of words", found);
}
