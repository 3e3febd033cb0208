// Parses JSON with RapidJSON, edits the document, writes it compactly and indented, and reads both again.

#include "program.h"
#include "rapidjson/document.h"
#include "rapidjson/prettywriter.h"
#include "rapidjson/stringbuffer.h"

using namespace rapidjson;

static void add_totals(Document &orders) {
  for (Value &order : orders.GetArray()) {
    double total = 0;
    for (const Value &item : order["items"].GetArray())
      total += item["count"].GetInt() * item["price"].GetDouble();
    order.AddMember("total", total, orders.GetAllocator());
    if (order["note"].IsNull())
      order.RemoveMember("note");
  }
}

int main(int count, char **arguments) {
  start(count, arguments);
  Text json = generate_orders(1800);
  Document orders;
  CHECK(!orders.Parse<kParseFullPrecisionFlag | kParseValidateEncodingFlag>(json.data).HasParseError());
  add_totals(orders);

  StringBuffer compact, indented;
  Writer<StringBuffer> writer(compact);
  CHECK(orders.Accept(writer));
  sum_bytes(compact.GetString(), compact.GetSize());
  report("compact bytes", compact.GetSize());

  // From text to text, without a document.
  StringStream stream(compact.GetString());
  PrettyWriter<StringBuffer> pretty_writer(indented);
  CHECK(Reader().Parse(stream, pretty_writer));
  sum_bytes(indented.GetString(), indented.GetSize());
  report("indented bytes", indented.GetSize());

  Text copy = new_text(compact.GetSize() + 64);
  put(&copy, compact.GetString());
  Document again;
  CHECK(again.ParseInsitu<kParseFullPrecisionFlag>(copy.data) == orders);
}
