"""Reading the HTML pages that the commands write."""

from html.parser import HTMLParser
from pathlib import Path

HOSTILE = '</title></svg><script>alert("$x$")</script>[bold]\x1b[31m & \udcff'


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.text, self.sources = [], "", []

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}\n"


def read_page(path):
    """It must run nothing and load nothing."""
    page = Page()
    page.feed(Path(path).read_text())
    assert not {"script", "link", "iframe", "object"} & set(page.tags)
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert "url(" not in page.text and "@import" not in page.text
    return page
