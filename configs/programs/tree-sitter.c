// Parses files of a small language with Tree-sitter, queries the trees, and parses again after edits, as an
// editor does. The package has no grammar, so the driver builds the LR(0) table of its own.

#include "tree_sitter/api.h"

#include "parser.h"
#include "program.h"

// A symbol is a character of this string, and its number is its place. Capitals are rules, the rest are
// tokens.
static const char symbols[] = "$inscflwqr(){},;=+*PLSFDWQRXBEATMUCG";
static const char *const names[] = {
    "end",     "identifier", "number", "string",    "comment",     "fn",          "let",      "while",
    "if",      "return",     "(",      ")",         "{",           "}",           ",",        ";",
    "=",       "+",          "*",      "program",   "_statements", "_statement",  "function", "declaration",
    "loop",    "condition",  "result", "effect",    "block",       "_expression", "sum",      "_term",
    "product", "_atom",      "call",   "_arguments"};
enum { COMMENT = 4, KEYWORDS = 5, PUNCTUATION = 10, TOKENS = 19, SYMBOLS = COUNT(names), MOST_STATES = 96 };

// Each rule is its left side and then its right side, before a space. An item is a place in this string.
static const char rules[] = "$P PL LS LLS SF SD SW SQ SR SX Ffi(G)B Dli=E; WwEB QqEB RrE; Xi=E; XC; B{L} "
                            "EA ET AE+T TM TU MT*U Ui Un Us UC U(E) Ci(G) GE GG,E ";

typedef struct {
  bool has[sizeof rules];
} Items;

static TSSymbol number_of(char symbol) { return strchr(symbols, symbol) - symbols; }

static void add_item(Items *items, size_t item) {
  if (items->has[item])
    return;
  items->has[item] = true;
  if (rules[item] >= 'A' && rules[item] <= 'Z')
    for (size_t at = 1; rules[at]; ++at)
      if (rules[at - 1] == ' ' && rules[at] == rules[item])
        add_item(items, at + 1);
}

static uint16_t table[MOST_STATES][SYMBOLS];
static TSParseActionEntry actions[1024];

static uint16_t add_action(TSParseActionEntry action) {
  static uint16_t used = 1;
  CHECK(used + 2 < COUNT(actions));
  actions[used].entry.count = actions[used].entry.reusable = 1;
  actions[used + 1] = action;
  return (used += 2) - 2;
}

// A state reduces by its finished rule, if it has one, on every token that it cannot shift.
static void add_reduction(size_t state, size_t item) {
  size_t left = item;
  while (left && rules[left - 1] != ' ')
    --left;
  uint16_t action =
      add_action(left ? (TSParseActionEntry)REDUCE(number_of(rules[left]), item - left - 1, 0, 0)
                      : (TSParseActionEntry)ACCEPT_INPUT());
  bool only_at_end = !left || rules[left] == 'P';
  for (int token = 0; token < (only_at_end ? 1 : TOKENS); ++token)
    table[state][token] = action;
}

// State 0 recovers from errors, and state 1 is the first. Returns the number of states.
static size_t build_table(void) {
  static Items states[MOST_STATES];
  size_t count = 2;
  add_item(&states[1], 1);
  uint16_t recover = add_action((TSParseActionEntry)RECOVER()),
           extra = add_action((TSParseActionEntry)SHIFT_EXTRA());
  for (int token = 0; token < TOKENS; ++token)
    table[0][token] = token == COMMENT ? extra : recover;
  for (size_t state = 1; state < count; ++state) {
    Items next[SYMBOLS] = {0};
    bool moves[SYMBOLS] = {0};
    for (size_t item = 0; rules[item]; ++item)
      if (states[state].has[item] && rules[item] == ' ') {
        add_reduction(state, item);
      } else if (states[state].has[item]) {
        moves[number_of(rules[item])] = true;
        add_item(&next[number_of(rules[item])], item + 1);
      }
    for (int symbol = 0; symbol < SYMBOLS; ++symbol) {
      if (!moves[symbol])
        continue;
      size_t target = 1;
      while (target < count && memcmp(&states[target], &next[symbol], sizeof(Items)))
        ++target;
      CHECK(target < MOST_STATES);
      if (target == count)
        states[count++] = next[symbol];
      table[state][symbol] = symbol < TOKENS ? add_action((TSParseActionEntry)SHIFT(target)) : target;
    }
    table[state][COMMENT] = extra;
  }
  return count;
}

static bool lex(TSLexer *lexer, TSStateId state) {
  while (lexer->lookahead == ' ' || lexer->lookahead == '\n')
    lexer->advance(lexer, true);
  int first = lexer->lookahead;
  TSSymbol token = 0;
  if (first >= 'a' && first <= 'z') {
    char word[8] = {0};
    for (size_t size = 0; lexer->lookahead >= 'a' && lexer->lookahead <= 'z'; lexer->advance(lexer, false))
      if (size < sizeof word - 1)
        word[size++] = lexer->lookahead;
    token = 1;
    for (int keyword = KEYWORDS; keyword < PUNCTUATION; ++keyword)
      if (first == *names[keyword] && !strcmp(word, names[keyword]))
        token = keyword;
  } else if (first >= '0' && first <= '9') {
    for (token = 2; lexer->lookahead >= '0' && lexer->lookahead <= '9';)
      lexer->advance(lexer, false);
  } else if (first == '"' || first == '#') {
    token = first == '"' ? 3 : COMMENT;
    do
      lexer->advance(lexer, false);
    while (lexer->lookahead && lexer->lookahead != '\n' && lexer->lookahead != first);
    lexer->advance(lexer, false);
  } else if (first) {
    const char *found = (const char *)memchr(symbols + PUNCTUATION, first, TOKENS - PUNCTUATION);
    if (!found)
      return false;
    token = found - symbols;
    lexer->advance(lexer, false);
  }
  lexer->result_symbol = token;
  lexer->mark_end(lexer);
  return true;
}

static TSLanguage build_language(void) {
  static TSSymbolMetadata metadata[SYMBOLS];
  static TSLexerMode modes[MOST_STATES];
  static uint16_t identity[MOST_STATES], no_aliases[8];
  for (int at = 0; at < MOST_STATES; ++at)
    identity[at] = at;
  for (int at = 1; at < SYMBOLS; ++at)
    metadata[at] = (TSSymbolMetadata){.visible = *names[at] != '_', .named = at < KEYWORDS || at >= TOKENS};
  size_t states = build_table();
  return (TSLanguage){
      .abi_version = TREE_SITTER_LANGUAGE_VERSION,
      .symbol_count = SYMBOLS,
      .token_count = TOKENS,
      .state_count = states,
      .large_state_count = states,
      .production_id_count = 1,
      .max_alias_sequence_length = COUNT(no_aliases),
      .parse_table = *table,
      .parse_actions = actions,
      .symbol_names = names,
      .symbol_metadata = metadata,
      .public_symbol_map = identity,
      .alias_map = no_aliases,
      .alias_sequences = no_aliases,
      .lex_modes = modes,
      .lex_fn = lex,
      .primary_state_ids = identity,
  };
}

// No keyword starts with a v.
static void put_name(Text *text) { put_char(text, 'v'), put_word(text); }

static void put_expression(Text *text, int depth) {
  switch (below(depth < 3 ? 8 : 4)) {
  case 0:
    return put_number(text, skewed(12));
  case 1:
    return put(text, "\""), put_words(text, 2), put(text, "\"");
  case 2:
  case 3:
    return put_name(text);
  case 4:
    put_name(text), put(text, "("), put_expression(text, depth + 1), put(text, ", "), put_name(text);
    return put(text, ")");
  case 5:
    return put(text, "("), put_expression(text, depth + 1), put(text, ")");
  default:
    put_expression(text, depth + 1), put(text, chance(60) ? " + " : " * "), put_expression(text, depth + 1);
  }
}

static void put_block(Text *text, int depth) {
  put(text, " {\n");
  for (int statements = between(1, 5); statements--;) {
    memset(extend(text, 2 * depth), ' ', 2 * depth);
    if (chance(15))
      put(text, "# "), put_words(text, 6), put(text, "\n");
    if (depth < 4 && chance(25)) {
      put(text, chance(70) ? "if " : "while "), put_expression(text, 2), put_block(text, depth + 1);
      continue;
    }
    if (!statements && chance(40))
      put(text, "return ");
    else
      put(text, chance(50) ? "let " : ""), put_name(text), put(text, " = ");
    put_expression(text, 0), put(text, ";\n");
  }
  put(text, "}\n");
}

static const char highlights[] = R"(
  (function (identifier) @name (block (result) @result)) (call . (identifier) @callee)
  (declaration (identifier) @variable [(number) (string)] @constant)
  (comment) @comment ["if" "while"] @keyword
)";

static size_t highlight(const TSQuery *query, TSTree *tree) {
  TSQueryCursor *cursor = ts_query_cursor_new();
  ts_query_cursor_exec(cursor, query, ts_tree_root_node(tree));
  size_t captures = 0;
  TSQueryMatch match;
  for (uint32_t index; ts_query_cursor_next_capture(cursor, &match, &index); ++captures)
    sum_number(ts_node_start_byte(match.captures[index].node));
  ts_query_cursor_delete(cursor);
  return captures;
}

// Overwrites one character, which often leaves an error to recover from.
static TSTree *mistype(TSParser *parser, TSTree *tree, Text text, size_t *changes) {
  uint32_t at = below(text.size);
  TSNode node = ts_node_descendant_for_byte_range(ts_tree_root_node(tree), at, at + 1);
  at = ts_node_start_byte(node);
  TSPoint from = ts_node_start_point(node), to = {from.row, from.column + 1};
  text.data[at] = "ax1(;+"[below(6)];
  ts_tree_edit(tree, &(TSInputEdit){at, at + 1, at + 1, from, to, to});
  TSTree *edited = ts_parser_parse_string(parser, tree, text.data, text.size);
  uint32_t ranges;
  free(ts_tree_get_changed_ranges(tree, edited, &ranges));
  *changes += ranges;
  ts_tree_delete(tree);
  return edited;
}

int main(int count, char **arguments) {
  start(count, arguments);
  TSLanguage language = build_language();
  TSParser *parser = ts_parser_new();
  CHECK(ts_parser_set_language(parser, &language));
  uint32_t offset;
  TSQueryError error;
  TSQuery *query = ts_query_new(&language, highlights, strlen(highlights), &offset, &error);
  CHECK(query);
  Text text = new_text(1 << 16);
  size_t captures = 0, changes = 0;
  for (int files = 0; files < 6; ++files) {
    for (text.size = 0; text.size < 6000; put_block(&text, 1))
      put(&text, "fn "), put_name(&text), put(&text, "(first, second)");
    TSTree *tree = ts_parser_parse_string(parser, NULL, text.data, text.size);
    CHECK(!ts_node_has_error(ts_tree_root_node(tree)));
    captures += highlight(query, tree);
    for (int edits = 0; edits < 6; ++edits)
      tree = mistype(parser, tree, text, &changes);
    sum_number(ts_node_descendant_count(ts_tree_root_node(tree)));
    ts_tree_delete(tree);
  }
  report("captures", captures);
  report("changed ranges", changes);
}
