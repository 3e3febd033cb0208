// Runs a Jx9 script on a document store of UnQLite's in memory, and uses its key-value store.

#include "unqlite.h"
#include "program.h"

// A script finds prose in $text and JSON objects between bars in $orders.
static const char odd_script[] = R"(
  db_create('orders');
  foreach (explode('|', $orders) as $json) { db_store('orders', json_decode($json)); }
  $paid = db_fetch_all('orders', function($order) { return $order.paid; });
  $sales = {};
  foreach ($paid as $order) {
    $city = $order.customer.city;
    if (!array_key_exists($city, $sales)) { $sales[$city] = 0; }
    foreach ($order.items as $item) { $sales[$city] += $item.count * $item.price; }
  }
  print count($paid), json_encode($sales);

  function distance($a, $b) {
    $above = [];
    for ($column = 0; $column <= strlen($b); $column++) { $above[] = $column; }
    for ($row = 1; $row <= strlen($a); $row++) {
      $current = [$row];
      for ($column = 1; $column <= strlen($b); $column++) {
        $best = $above[$column - 1] + (substr($a, $row - 1, 1) == substr($b, $column - 1, 1) ? 0 : 1);
        if ($above[$column] < $best) { $best = $above[$column] + 1; }
        if ($current[$column - 1] < $best) { $best = $current[$column - 1] + 1; }
        $current[] = $best;
      }
      $above = $current;
    }
    return $above[strlen($b)];
  }
  $words = explode(' ', str_replace(',', '', strtolower($text)));
  for ($at = 1; $at < 80; $at++) {
    print sprintf('%s:%d ', $words[$at], distance($words[$at - 1], $words[$at]));
  }
  sort($words);
  print base64_encode(implode('|', $words));
)";

static const char even_script[] = R"(
  $counts = {};
  foreach (explode(' ', $text) as $word) {
    $word = strtoupper(trim($word, ".,\n"));
    if (array_key_exists($word, $counts)) { $counts[$word]++; } else { $counts[$word] = 1; }
  }
  db_create('words');
  foreach ($counts as $word, $count) {
    db_store('words', {word: $word, count: $count, sound: soundex($word)});
  }
  $common = db_fetch_all('words', function($entry) { return $entry.count > 1; });
  usort($common, function($a, $b) { return $b.count - $a.count; });
  print json_encode($common);

  function steps($number) {
    if ($number == 1) { return 0; }
    return 1 + ($number % 2 ? steps($number + 1) : steps($number >> 1));
  }
  $best = [];
  for ($room = 0; $room <= 30; $room++) { $best[$room] = 0; }
  foreach (explode('|', $orders) as $json) {
    $order = json_decode($json);
    $item = $order.items[0];
    for ($room = 30; $room >= $item.count; $room--) {
      $value = $best[$room - $item.count] + $item.price;
      if ($value > $best[$room]) { $best[$room] = $value; }
    }
    print str_pad($order.customer.name, 24), steps($order.id + 1), "\n";
  }
  print array_sum($best);
)";

static int consume(const void *data, unsigned size, void *total) {
  sum_bytes(data, size);
  *(size_t *)total += size;
  return UNQLITE_OK;
}

static void define(unqlite_vm *machine, const char *name, Text text) {
  unqlite_value *value = unqlite_vm_new_scalar(machine);
  CHECK(unqlite_value_string(value, text.data, text.size) == UNQLITE_OK);
  CHECK(unqlite_vm_config(machine, UNQLITE_VM_CONFIG_CREATE_VAR, name, value) == UNQLITE_OK);
}

static void run(unqlite *store, const char *script) {
  unqlite_vm *machine;
  size_t printed = 0;
  Text text = new_text(1 << 16), orders = new_text(1 << 18);
  while (text.size < 15000)
    put_sentence(&text);
  for (int id = 0; id < 200; ++id) {
    put(&orders, id ? "|" : "");
    put_order(&orders, id);
  }
  CHECK(unqlite_compile(store, script, -1, &machine) == UNQLITE_OK);
  define(machine, "text", text);
  define(machine, "orders", orders);
  unqlite_vm_config(machine, UNQLITE_VM_CONFIG_OUTPUT, consume, &printed);
  CHECK(unqlite_vm_exec(machine) == UNQLITE_OK && printed > 1000);
  report("printed bytes", printed);
  unqlite_vm_release(machine);
}

static void use_keys(unqlite *store) {
  Text key = new_text(128);
  size_t fetched = 0;
  for (int request = 0; request < 12000; ++request) {
    key.size = 0;
    put_words(&key, 2);
    if (chance(50))
      CHECK(unqlite_kv_append(store, key.data, key.size, &request, sizeof request) == UNQLITE_OK);
    else if (chance(80))
      unqlite_kv_fetch_callback(store, key.data, key.size, consume, &fetched);
    else
      unqlite_kv_delete(store, key.data, key.size);
  }
  report("fetched bytes", fetched);
}

int main(int count, char **arguments) {
  unsigned long seed = start(count, arguments);
  unqlite *store;
  CHECK(unqlite_open(&store, ":mem:", UNQLITE_OPEN_IN_MEMORY) == UNQLITE_OK);
  run(store, seed % 2 ? odd_script : even_script);
  use_keys(store);
  unqlite_close(store);
}
