"""The manual's pages, as a Markdown reader sees them: blocks, inline code, links and anchors."""

import collections
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]

Block = collections.namedtuple("Block", "line language text")


class Page:
    def __init__(self, path):
        self.path = path
        tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())
        self.blocks = [Block(one.map[0] + 1, one.info, one.content)
                       for one in tokens if one.type in ("fence", "code_block")]
        spans = [span for one in tokens for span in one.children or []]
        self.code = [span.content for span in spans if span.type == "code_inline"]
        self.links = [span.attrs.get("href") or span.attrs["src"]
                      for span in spans if span.type in ("link_open", "image")]
        self.anchors = anchors("".join(span.content for span in text.children)
                               for one, text in zip(tokens, tokens[1:])
                               if one.type == "heading_open")


def anchors(headings):
    """As GitHub makes them."""
    seen, found = collections.Counter(), set()
    for heading in headings:
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return found


PAGES = {path.stem: Page(path) for path in sorted(ROOT.glob("docs/**/*.md"))}
PAGES.update(index=PAGES.pop("README"), readme=Page(ROOT / "README.md"))
