"""Tables and findings fit a terminal, and lose nothing by it."""

import contextlib
import fcntl
import os
import struct
import subprocess
import termios

import pytest

from services import add_service
from testbed import PATIENCE, WEIR

COLUMNS = 80


@pytest.fixture
def box(sites):
    site = sites.port_per_host(1).serve()
    host, = site.hosts
    add_service(site, "cache", "memcached", f"{host.box_addr}:11211", f"{host.addr}:11211-11212")
    site.weir("backend", "drain", "cache", f"{host.addr}:11211-11212")
    return site.box


def on_terminal(box, *words):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
    process = box.popen(WEIR, *words, stdout=theirs, stderr=subprocess.DEVNULL)
    os.close(theirs)
    text = b""
    # A terminal that has lost its last writer gives EIO, and no end of file.
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            text += chunk
    process.wait(PATIENCE)
    return text.decode().replace("\r", "")


def cells(text, naming):
    """Each cell by its row's name and its heading."""
    found = {}
    for part in text.split("\n\n"):
        headings, *rows = (line.split() for line in part.splitlines())
        for row in rows:
            found.update({(*row[:naming], heading): cell for heading, cell in zip(headings, row)})
    return found


def width(text):
    return max(map(len, text.splitlines()))


@pytest.mark.parametrize("noun, naming", [("service", 1), ("backend", 2)])
def test_a_wide_table_goes_on_below(box, noun, naming):
    piped, shown = box.weir(noun, "list").stdout, on_terminal(box, noun, "list")
    assert width(shown) <= COLUMNS < width(piped) and "\n\n" not in piped
    # The controller may find a queue's health in between.
    ours, theirs = ({key: cell for key, cell in cells(text, naming).items() if "HEALTH" not in key}
                    for text in (shown, piped))
    assert ours == theirs


def test_a_long_finding_breaks_between_words(box):
    piped, shown = box.weir("doctor", status=1).stdout, on_terminal(box, "doctor")
    sentences = "\n".join(line for line in shown.splitlines() if "fix" not in line)
    assert width(sentences) <= COLUMNS < width(piped)
    assert shown.split() == piped.split()
