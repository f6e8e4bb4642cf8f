"""Scraping a box."""

import contextlib
import http.client
import re
import subprocess

from testbed import PATIENCE

HTTP = 9348
LABEL = r'(\w+)="((?:[^"\\]|\\["\\])*)"'


def promtool(*words, text=None):
    done = subprocess.run(["promtool", *map(str, words)], input=text, capture_output=True,
                          text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr


def get(host, path="/metrics", addr="127.0.0.1", method="GET"):
    """The status and the text of a controller's page."""
    with host.entered(), contextlib.closing(
            http.client.HTTPConnection(addr, HTTP, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Scrape:
    def __init__(self, box):
        status, self.text = get(box)
        assert status == 200, self.text
        self.series, seen = {}, set()
        for line in self.text.splitlines():
            if line.startswith("#"):
                continue
            head, value = line.rsplit(" ", 1)
            assert head not in seen, line
            seen.add(head)
            labels = {key: re.sub(r"\\(.)", r"\1", text) for key, text in re.findall(LABEL, head)}
            self.series.setdefault(head.partition("{")[0], []).append((labels, float(value)))

    def checked(self):
        promtool("check", "metrics", text=self.text)
        return self

    def rows(self, name, **wanted):
        return [row for row in self.series.get(f"weir_{name}", [])
                if wanted.items() <= row[0].items()]

    def value(self, name, **wanted):
        (_, value), = self.rows(name, **wanted)
        return value

    def by(self, name, label, **wanted):
        return {labels[label]: value for labels, value in self.rows(name, **wanted)}
