// Parses web pages with Lexbor, some of whose markup needs repair, looks up their links and serializes them.

#include "lexbor/html/html.h"
#include "program.h"

static void put_inline(Text *page) {
  static const char *const marks[][2] = {
      {" <b>", "</b> "},
      {" <em>", "</em>, "},
      {" <span class='note small'>", "</span> "},
      {" &amp; ", "&nbsp;"},
      {" &#8220;", "&rdquo; "},
      {"<br><i><b>", "</i></b> "},
      {" <!-- ", " --> "},
      {" <img src=logo.png alt=\"", "\"> "},
  };
  for (int parts = between(1, 4); parts--;) {
    put_words(page, between(1, 10));
    if (chance(25)) {
      put(page, " <a href=\"/"), put_word(page), put(page, "?a=1&amp;b=2\">"), put_words(page, 2);
      put(page, "</a> ");
    } else {
      const char *const *mark = PICK(marks);
      put(page, mark[0]), put_words(page, 2), put(page, mark[1]);
    }
  }
}

static void put_block(Text *page, int depth) {
  switch (below(depth < 5 ? 8 : 6)) {
  case 0:
    put(page, "<ul>\n");
    for (int items = between(2, 6); items--;)
      put(page, "  <li>"), put_inline(page);
    put(page, "</ul>\n");
    break;
  case 1:
    put(page, "<TABLE border=1>");
    for (int cell = 0, cells = 3 * between(1, 5); cell < cells; ++cell)
      put(page, cell % 3 ? "<td align=right>" : "\n<tr><th>"), put_number(page, skewed(16));
    put(page, "</TABLE>\n");
    break;
  case 2:
    put(page, "<h2>"), put_words(page, 3), put(page, "</h2><script>if (a < b) show('"), put_word(page);
    put(page, "');</script>\n");
    break;
  case 3:
  case 4:
  case 5:
    put(page, "<p>"), put_inline(page), put(page, "\n");
    break;
  default:
    put(page, "<div class=\""), put_words(page, 2), put(page, "\" data-"), put_word(page), put(page, "=1>\n");
    for (int blocks = between(1, 5); blocks--;)
      put_block(page, depth + 1);
    put(page, "</div>\n");
  }
}

static lxb_status_t consume(const lxb_char_t *data, size_t size, void *total) {
  sum_number(size);
  *(size_t *)total += size;
  return LXB_STATUS_OK;
}

int main(int count, char **arguments) {
  start(count, arguments);
  Text page = new_text(1 << 20);
  size_t links = 0, written = 0;
  for (int pages = 0; pages < 20; ++pages) {
    page.size = 0;
    put(&page, "<!DOCTYPE html>\n<html lang=en><meta charset=utf-8><title>A page</title>\n");
    while (page.size < 50000)
      put_block(&page, 0);
    lxb_html_document_t *document = lxb_html_document_create();
    CHECK(lxb_html_document_parse(document, (lxb_char_t *)page.data, page.size) == LXB_STATUS_OK);
    lxb_dom_collection_t *found = lxb_dom_collection_make(&document->dom_document, 128);
    CHECK(lxb_dom_elements_by_attr_begin(lxb_dom_interface_element(document->body), found,
                                         (lxb_char_t *)"href", 4, (lxb_char_t *)"/", 1,
                                         true) == LXB_STATUS_OK);
    links += lxb_dom_collection_length(found);
    CHECK(lxb_html_serialize_tree_cb(lxb_dom_interface_node(document), consume, &written) == LXB_STATUS_OK);
    lxb_dom_collection_destroy(found, true);
    lxb_html_document_destroy(document);
  }
  report("links", links);
  report("serialized bytes", written);
}
