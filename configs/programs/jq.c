// Runs a report in jq's language on orders in JSON, and prints its results as JSON.

#include "jq.h"
#include "program.h"

// The flags put this in the place of arc4random.
uint32_t fixed_seed(void) { return 1; }

// The functions that jq defines in its own language.
static const char prelude[] = {
#embed "builtin.jq"
    , 0};

static const char odd_report[] = R"jq(
  def total: [.items[] | .count * .price] | add;
  (map(select(.paid)) | group_by(.customer.city)
    | map({city: .[0].customer.city, orders: length, sales: (map(total) | add)}) | sort_by(-.sales)),
  (reduce (.[].items[]) as $item ({}; .[$item.product] += $item.count) | to_entries | max_by(.value)),
  (.[] | select(.note) | "\(.id): \(.note | split(" ") | unique | join("-"))"),
  (.[:60] | map(.customer |= with_entries(.value |= ascii_upcase) | del(.position)))
)jq";

static const char even_report[] = R"jq(
  (.[] | [.id, .customer.name, (.items | length), .note // "none"] | @csv),
  ([.[].items[].price] | sort | {least: .[0], median: .[length / 2], mean: (add / length)}),
  (.[:80] | [paths(type == "number")] | map(map(tostring) | join("/")) | length),
  ([foreach .[] as {items: [$first], $paid} (0; if $paid then . + $first.count else . - 1 end)] | max),
  (.[:80] | walk(if type == "string" then explode | reverse | implode else . end) | tojson | fromjson)
)jq";

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  Text program = new_text(sizeof prelude + 4096);
  put(&program, prelude);
  put(&program, seed % 2 ? odd_report : even_report);
  jq_state *state = jq_init();
  CHECK(jq_compile(state, program.data));
  jq_start(state, jv_parse(generate_orders(400).data), 0);
  size_t results = 0;
  jv result;
  for (; jv_is_valid(result = jq_next(state)); ++results) {
    jv text = jv_dump_string(result, JV_PRINT_SORTED);
    sum_bytes(jv_string_value(text), jv_string_length_bytes(jv_copy(text)));
    jv_free(text);
  }
  CHECK(!jv_invalid_has_msg(result));
  report("results", results);
  jq_teardown(&state);
}
