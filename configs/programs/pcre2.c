// Searches and edits prose, logs and JSON with PCRE2's interpreter, and with its DFA matcher.

#include "pcre2.h"
#include "program.h"

enum { SIZE = 36000 };

// Even seeds take the patterns at even places, and odd seeds the others.
static const char *const patterns[] = {
    R"(\b(?<name>[\w.]+)@(?<host>\w+(?:\.\w+)+))",
    R"(\b(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}\d{1,3}\b)",
    R"x((?m)^(\S+) \[(\d+)\] "(GET|POST|PUT) ([^"]*)" (\d{3}))x",
    R"x("(\w+)":\s*("(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?|true|false|null))x",
    R"((?i)\b(\w)\w*\s+\1\w*\b)",
    R"((?i)\b\w*(?:ter|tion|ne|s[aeiou]n)\b(?=[,.]))",
    R"(\{(?:[^{}]++|(?R))*\})",
    R"((?s)[A-Z].{10,80}?[.!?](?!\w))",
    R"((*UTF)(*UCP)\p{Lu}\p{Ll}+(?:\s\p{L}+){2})",
    R"((*UTF)(?<=[/\s])\p{L}{2,}?([^aeiou])\1)",
};

static pcre2_code *compile(const char *pattern) {
  int error;
  PCRE2_SIZE offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &error, &offset, NULL);
  CHECK(code);
  return code;
}

static size_t search(const char *pattern, Text text, bool dfa) {
  pcre2_code *code = compile(pattern);
  pcre2_match_data *match = pcre2_match_data_create(16, NULL);
  PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(match);
  PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
  int workspace[1000];
  size_t found = 0;
  for (size_t at = 0;; at = bounds[1], ++found) {
    uint32_t options = at ? PCRE2_NO_UTF_CHECK : 0;
    int groups =
        dfa ? pcre2_dfa_match(code, subject, text.size, at, options, match, NULL, workspace, COUNT(workspace))
            : pcre2_match(code, subject, text.size, at, options, match, NULL);
    if (groups == PCRE2_ERROR_NOMATCH)
      break;
    CHECK(groups >= 0);
    sum_number(bounds[0]);
  }
  pcre2_match_data_free(match);
  pcre2_code_free(code);
  return found;
}

static void substitute(const char *pattern, const char *replacement, Text text) {
  static PCRE2_UCHAR edited[4 * SIZE];
  PCRE2_SIZE size = sizeof edited;
  pcre2_code *code = compile(pattern);
  int count = pcre2_substitute(code, (PCRE2_SPTR)text.data, text.size, 0, PCRE2_SUBSTITUTE_GLOBAL, NULL, NULL,
                               (PCRE2_SPTR)replacement, PCRE2_ZERO_TERMINATED, edited, &size);
  CHECK(count > 0);
  sum_bytes(edited, size);
  report("substitutions", count);
  pcre2_code_free(code);
}

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  Text text = new_text(2 * SIZE), words = new_text(1024);
  for (uint32_t id = 0; text.size < SIZE; ++id) {
    put_log_line(&text);
    put_order(&text, id);
    put_sentence(&text);
    put_sentence(&text);
    put_char(&text, '\n');
  }
  for (size_t at = seed % 2; at < COUNT(patterns); at += 2)
    report("matches", search(patterns[at], text, false));
  report("matches of the DFA", search(patterns[seed % 2], text, true));
  substitute(R"((\w+), (\w+))", "$2 and $1", text);

  // Many short patterns on a short subject, where compiling is much of the work.
  size_t found = 0;
  for (int at = 0; at < 200; ++at) {
    words.size = 0;
    put(&words, "(?i)\\b(?:");
    for (int choices = between(2, 6); choices--;) {
      put_word(&words);
      put(&words, choices ? "s?|" : ")[^a-z]\\s*(\\w+)");
    }
    put_char(&words, 0);
    found += search(words.data, (Text){text.data + below(SIZE - 400), 400}, false);
  }
  report("matches of words", found);
}
