// Parses JSON with yyjson, as one document and as many messages, queries and patches it, and writes it again.

#include "yyjson.h"
#include "program.h"

static const char patch_text[] = R"({"paid": true, "note": null, "customer": {"country": "nowhere"}})";

static double total_of(yyjson_val *order) {
  double total = 0;
  size_t at, count;
  yyjson_val *item;
  yyjson_arr_foreach(yyjson_obj_get(order, "items"), at, count, item) {
    total += yyjson_get_num(yyjson_obj_get(item, "count")) * yyjson_get_num(yyjson_obj_get(item, "price"));
  }
  return total;
}

// What a service does with a request: read it, change it and answer.
static size_t serve(yyjson_val *order, yyjson_val *patch) {
  size_t size;
  char *message = yyjson_val_write(order, 0, &size);
  yyjson_doc *request = yyjson_read(message, size, 0);
  CHECK(request && yyjson_doc_ptr_get(request, "/items/0/product"));
  yyjson_mut_doc *answer = yyjson_mut_doc_new(NULL);
  yyjson_mut_val *root = yyjson_merge_patch(answer, yyjson_doc_get_root(request), patch);
  CHECK(yyjson_mut_obj_add_real(answer, root, "total", total_of(order)));
  free(message);
  message = yyjson_mut_val_write(root, YYJSON_WRITE_ESCAPE_UNICODE, &size);
  sum_bytes(message, size);
  free(message);
  yyjson_doc_free(request);
  yyjson_mut_doc_free(answer);
  return size;
}

static size_t round_trip(yyjson_doc *document, yyjson_write_flag style) {
  size_t size;
  char *text = yyjson_write(document, style, &size);
  yyjson_doc *again = yyjson_read(text, size, 0);
  CHECK(again && yyjson_doc_get_val_count(again) == yyjson_doc_get_val_count(document));
  sum_bytes(text, size);
  yyjson_doc_free(again);
  free(text);
  return size;
}

int main(int count, char **arguments) {
  start(count, arguments);
  Text json = generate_orders(2200);
  yyjson_doc *orders = yyjson_read(json.data, json.size, 0),
             *patch = yyjson_read(patch_text, strlen(patch_text), 0);
  CHECK(orders && patch);
  report("compact bytes", round_trip(orders, YYJSON_WRITE_NOFLAG));
  report("indented bytes", round_trip(orders, YYJSON_WRITE_PRETTY));
  report("escaped bytes", round_trip(orders, YYJSON_WRITE_PRETTY_TWO_SPACES | YYJSON_WRITE_ESCAPE_UNICODE));
  size_t at, length, answered = 0;
  yyjson_val *order;
  yyjson_arr_foreach(yyjson_doc_get_root(orders), at, length, order) {
    answered += serve(order, yyjson_doc_get_root(patch));
  }
  report("bytes of answers", answered);
}
