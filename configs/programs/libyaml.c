// Loads configuration files with LibYAML, writes them again, and parses the result and some JSON into events.

#include "program.h"
#include "yaml.h"

static void put_indent(Text *text, int depth) { memset(extend(text, 2 * depth), ' ', 2 * depth); }

static void put_mapping(Text *text, int depth) {
  for (int entries = between(2, 6); entries--;) {
    put_indent(text, depth);
    put_word(text);
    switch (below(depth < 4 ? 9 : 6)) {
    case 0:
      put(text, ": "), put_number(text, skewed(20)), put(text, "  # "), put_words(text, 4), put(text, "\n");
      break;
    case 1:
      put(text, ": \""), put_words(text, between(1, 14)), put(text, "\\t\\u00e9\"\n");
      break;
    case 2:
      put(text, ": ["), put_word(text), put(text, ", 'it''s', {"), put_word(text), put(text, ": true}]\n");
      break;
    case 3:
      put(text, chance(50) ? ": |\n" : ": >-\n");
      for (int lines = between(1, 4); lines--;)
        put_indent(text, depth + 1), put_words(text, between(4, 10)), put(text, "\n");
      break;
    case 4:
    case 5:
      put(text, ": "), put_words(text, between(1, 4)), put(text, "\n");
      break;
    case 6:
      put(text, ":\n");
      for (int items = between(1, 5); items--;)
        put_indent(text, depth + 1), put(text, "- "), put_words(text, 2), put(text, "\n");
      break;
    default:
      put(text, ":\n"), put_mapping(text, depth + 1);
    }
  }
}

static Text load_and_dump(Text input) {
  Text output = new_text(2 * input.size);
  yaml_parser_t parser;
  yaml_emitter_t emitter;
  CHECK(yaml_parser_initialize(&parser) && yaml_emitter_initialize(&emitter));
  yaml_parser_set_input_string(&parser, (unsigned char *)input.data, input.size);
  yaml_emitter_set_output_string(&emitter, (unsigned char *)output.data, output.capacity, &output.size);
  for (bool more = true; more;) {
    yaml_document_t document;
    CHECK(yaml_parser_load(&parser, &document));
    more = yaml_document_get_root_node(&document);
    CHECK(yaml_emitter_dump(&emitter, &document));
  }
  CHECK(yaml_emitter_flush(&emitter));
  yaml_parser_delete(&parser);
  yaml_emitter_delete(&emitter);
  return output;
}

static size_t count_events(Text input) {
  yaml_parser_t parser;
  CHECK(yaml_parser_initialize(&parser));
  yaml_parser_set_input_string(&parser, (unsigned char *)input.data, input.size);
  size_t events = 0;
  for (bool more = true; more; ++events) {
    yaml_event_t event;
    CHECK(yaml_parser_parse(&parser, &event));
    if (event.type == YAML_SCALAR_EVENT)
      sum_bytes(event.data.scalar.value, event.data.scalar.length);
    more = event.type != YAML_STREAM_END_EVENT;
    yaml_event_delete(&event);
  }
  yaml_parser_delete(&parser);
  return events;
}

int main(int count, char **arguments) {
  start(count, arguments);
  Text input = new_text(1 << 20);
  while (input.size < 180000) {
    put(&input, "---\ndefaults: &defaults\n");
    put_mapping(&input, 1);
    put(&input, "service:\n  <<: *defaults\n");
    put_mapping(&input, 1);
  }
  report("events", count_events(load_and_dump(input)));
  report("events of JSON", count_events(generate_orders(150)));
}
