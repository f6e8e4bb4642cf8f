"""All that the manual names exists, and every page is in the index and followed by a test."""

import functools
import os
import re
import subprocess
from urllib.parse import unquote, urlsplit

import pytest

from pages import PAGES, ROOT, Page
from testbed import BUILD, WEIR

SOURCES = "bpf", "contrib", "include", "scripts", "tests", "user", "vm-testbed"
# Not the name of a file or a unit, nor the value of an option.
INVOCATION = re.compile(r"(?:^|(?<=[\s(]))(-+\w\S* )?(?:build/)?weir((?: +[^\s|;&#<>()]+)+)", re.M)
# The pages with blocks that no test here runs, and why.
NOT_FOLLOWED = {
    **dict.fromkeys(["architecture", "architecture-aggregation", "architecture-control",
                     "architecture-scheduling"],
                    "its block is a picture, or a command that another page's test runs"),
    **dict.fromkeys(["compatibility", "development", "extending"], "its blocks run the tests"),
    "install": "tests/install follows it, where nothing reaches the machine's own /usr",
    **dict.fromkeys(["performance-hosts", "performance-mpi",
                     "performance-nccl", "performance-rpc",
                     "performance-scaling", "performance-training"],
                    "its block runs benchmarks for minutes; tests/scripts tries them with --quick"),
    "nccl": "it needs a GPU; tests/network/nccl stands in for NCCL",
    "smartnics": "it needs a card that offloads XDP, or the cross-build of make test-arm64",
    "vm-testbed": "booting guests is slow, and tests/vm tests those scripts",
}


def broken_links(page):
    for link in page.links:
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.path.parent / unquote(url.path) if url.path else page.path
        if not target.exists() or url.fragment and url.fragment not in Page(target).anchors:
            yield link


@functools.cache
def help_of(*words):
    return subprocess.run([WEIR, *words, "--help"], text=True, capture_output=True,
                          check=True).stdout


def is_understood(words):
    """A command may be cut short, as in prose, and have words in capitals for its parts."""
    names = [name.split() for name in re.findall(r"^  ([a-z-]+(?: [a-z][a-z-]*)?) ", help_of(),
                                                 re.M)]
    # What follows -- is another program's.
    words = words[:words.index("--")] if "--" in words else words
    flags = {word.split("=")[0] for word in words if re.match("--?[a-zA-Z]", word)}
    for name in names:
        if words[:len(name)] == name:
            options = re.findall(r"^  (?:(-\w),|   ) (--[-\w]+)", help_of(*name), re.M)
            return flags <= {form for option in options for form in option}
    given = [word for word in words if re.fullmatch("[a-z][a-z-]*", word)]
    return flags <= {"--help", "--json", "--version"} and \
        any(name[:len(given)] == given for name in names)


def typed(page):
    """All that a reader might type."""
    for block in page.blocks:
        text = block.text.replace("\\\n", " ")
        yield from [text] if block.language == "sh" else re.findall(r"^\$ (.*)", text, re.M)
    yield from (code for code in page.code if not code.startswith("weir:"))


def unknown_commands(page):
    targets = " ".join(re.findall(r"^([a-z][\w -]*):", (ROOT / "Makefile").read_text(), re.M))
    for text in typed(page):
        text = re.sub(r"(?m)(^| )#.*", "", text)
        for option, words in INVOCATION.findall(text):
            if not option and not is_understood(words.split()):
                yield "weir" + words
        for words in re.findall(r"(?m)(?:^|&& |sudo )make((?: [a-z][\w-]*(?!\S))+)", text):
            yield from (f"make {word}" for word in words.split() if word not in targets.split())


@functools.cache
def names_in_sources():
    return set(subprocess.run(["grep", "-rhoIE", r"WEIR_\w+", "Makefile", *SOURCES], cwd=ROOT,
                              text=True, capture_output=True).stdout.split())


def unknown_names(page):
    for name in re.findall(r"\bWEIR_\w+", page.path.read_text()):
        if name not in names_in_sources() and not name.endswith("_"):
            yield name
    for text in typed(page):
        for path in re.findall(rf"(?<![\w/.-])(?:docs|{'|'.join(SOURCES)})/[\w/.*-]*", text):
            if not any(ROOT.glob(path.rstrip("/"))) and "NAME" not in path:
                yield path


@pytest.mark.parametrize("name", PAGES)
def test_all_that_a_page_names_exists(name):
    page = PAGES[name]
    assert [*broken_links(page), *unknown_commands(page), *unknown_names(page)] == []


def test_every_variable_that_the_product_reads_is_in_the_table():
    sources = [path for path in (ROOT / "user").rglob("*") if path.suffix in (".c", ".py")]
    read = {name for path in sources for name in re.findall(r'"(WEIR_\w+)"', path.read_text())}
    listed = re.findall(r"^\| `(\w+)`", PAGES["environment"].path.read_text(), re.M)
    assert "WEIR_ADDR" in read and read - set(listed) == set()


def test_every_page_is_in_the_index():
    linked = {(ROOT / "docs" / urlsplit(link).path).resolve() for link in PAGES["index"].links}
    assert {name for name, page in PAGES.items() if page.path not in linked} == {"index", "readme"}
    assert "docs/README.md" in PAGES["readme"].links


def test_every_page_with_blocks_is_followed():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/manual/test_*.py"))
    followed = re.findall(r"^def test_(\w+)\(reader\)", tests, re.M)
    followed += re.findall(r"\w+", " ".join(re.findall(r'parametrize\("reader", ([^]]*)', tests)))
    assert set(NOT_FOLLOWED) == {name for name, page in PAGES.items()
                                 if page.blocks and name.replace("-", "_") not in followed}


def test_the_installed_manual_has_no_broken_link(tmp_path):
    subprocess.run([ROOT / "scripts/install", "command"], check=True,
                   env={**os.environ, "DESTDIR": tmp_path, "WEIR_BUILD": BUILD})
    pages = [Page(path) for path in tmp_path.rglob("*.md")]
    assert len(pages) == len(PAGES) - 1, "all but the repository's README"
    assert [(page.path.name, link) for page in pages for link in broken_links(page)] == []


def test_stale_references_are_found(tmp_path):
    variable = "WEIR_" + "ADRESS"
    (tmp_path / "page.md").write_text(f"""# A `weir` page
[Here](#a-weir-page), [gone](#a-page), [gone](other.md),
`weir job`, `weir job remove`, `{variable}`.

```sh
sudo build/weir job add train --ranks 8 \\
    --keyfile job.key
weir bench allreduce -e 1M | tail -n 1    # weir says so
make all tset && scripts/testbd up
```
""")
    page = Page(tmp_path / "page.md")
    assert list(broken_links(page)) == ["#a-page", "other.md"]
    assert [" ".join(found.split()) for found in unknown_commands(page)] == [
        "weir job add train --ranks 8 --keyfile job.key", "make tset", "weir job remove"]
    assert list(unknown_names(page)) == [variable, "scripts/testbd"]
