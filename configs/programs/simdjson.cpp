// Parses JSON with simdjson, as one document and as many messages, walks it, queries it and writes it again.

#include "simdjson.h"
#include "program.h"

using namespace simdjson;

static size_t walk(dom::element value) {
  size_t count = 1;
  if (value.is_object()) {
    for (dom::key_value_pair field : dom::object(value))
      count += walk(field.value);
  } else if (value.is_array()) {
    for (dom::element item : dom::array(value))
      count += walk(item);
  } else if (value.is_number()) {
    sum_real(double(value));
  }
  return count;
}

// Reads only some of the fields, without building a tree.
static size_t total_of_paid(ondemand::parser &parser, const Text &json) {
  double total = 0;
  ondemand::document orders = parser.iterate(json.data, json.size, json.capacity);
  for (ondemand::object order : orders) {
    sum_number(std::string_view(order["customer"]["city"]).size());
    if (bool(order["paid"]))
      for (ondemand::object item : order["items"]) {
        int64_t pieces = item["count"];
        total += pieces * double(item["price"]);
      }
  }
  return total;
}

int main(int count, char **arguments) {
  start(count, arguments);
  Text json = generate_orders(2400);
  dom::parser parser, message_parser;
  dom::element orders = parser.parse(json.data, json.size, false);
  report("values", walk(orders));

  size_t written = 0;
  for (dom::element order : orders) {
    std::string message = minify(order);
    CHECK(int64_t(message_parser.parse(message).at_pointer("/items/0/count")) > 0);
    written += message.size();
  }
  report("bytes of messages", written);

  ondemand::parser lazy_parser;
  report("paid", total_of_paid(lazy_parser, json));

  Text small = new_text(json.capacity);
  CHECK(validate_utf8(json.data, json.size) && !minify(json.data, json.size, small.data, small.size));
  sum_bytes(small.data, small.size);
  report("minified bytes", small.size);
}
