// Builds tries of phrases and paths with MARISA, and runs its four kinds of query on them.

#include "marisa/trie.h"
#include "program.h"

static void add_keys(marisa::Keyset &keys, int count, char separator) {
  Text key = new_text(256);
  while (count--) {
    key.size = 0;
    put_word(&key);
    for (int more = between(0, 3); more--;) {
      put_char(&key, separator);
      put_word(&key);
    }
    keys.push_back(key.data, key.size, 1 + skewed(6));
  }
  free(key.data);
}

static void build_and_query(int count, char separator, int configuration) {
  marisa::Keyset keys, queries;
  add_keys(keys, count, separator);
  add_keys(queries, count / 2, separator);
  marisa::Trie trie;
  trie.build(keys, configuration);
  report("nodes", trie.num_nodes());

  marisa::Agent agent;
  for (size_t at = 0; at < keys.size(); at += 2) {
    const marisa::Key &key = keys[at];
    agent.set_query(key.ptr(), key.length());
    CHECK(trie.lookup(agent) && agent.key().id() == key.id());
    agent.set_query(key.id());
    trie.reverse_lookup(agent);
    CHECK(agent.key().length() == key.length() && !memcmp(agent.key().ptr(), key.ptr(), key.length()));
  }

  size_t found = 0;
  for (size_t at = 0; at < queries.size(); ++at) {
    agent.set_query(queries[at].ptr(), queries[at].length());
    for (; trie.common_prefix_search(agent); ++found)
      sum_number(agent.key().id());
    // The first completions of half a query, as in a search box.
    agent.set_query(queries[at].ptr(), (queries[at].length() + 1) / 2);
    for (int shown = 0; shown < 4 && trie.predictive_search(agent); ++shown, ++found)
      sum_number(agent.key().id());
  }
  report("matches", found);
}

int main(int count, char **arguments) {
  start(count, arguments);
  build_and_query(7000, ' ', 0);
  build_and_query(4000, '/', 2 | MARISA_BINARY_TAIL | MARISA_LABEL_ORDER | MARISA_SMALL_CACHE);
}
