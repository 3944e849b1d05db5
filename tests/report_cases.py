"""Read a report as its reader does."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    """What a reader sees: the text, the cells of each table, and the text in each figure."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.tables, self.figures, self._parts, self._cell = set(), [], {}, [], None
        self.html = path.read_text("utf-8")
        self.feed(self.html)
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("th", "td"):
            self._cell = []
        elif tag == "img" and "svg" in (source := dict(attributes)["src"])[:20]:
            svg = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
            texts = [one.text for one in svg.iter("{http://www.w3.org/2000/svg}text")]
            self.figures[dict(attributes)["alt"]] = texts

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self.tables[-1][-1].append(" ".join(self._cell))
            self._cell = None

    def handle_data(self, data):
        self._parts.append(data)
        if self._cell is not None:
            self._cell.append(data)


def class_table(path):
    """Return each class's cells by the names of their columns."""
    tables = [table for table in Page(path).tables if table[0][0] == "Class"]
    return {row[0]: dict(zip(one[0], row, strict=True)) for one in tables for row in one[1:]}
