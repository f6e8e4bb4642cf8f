"""Configuration files as people write them."""

import pytest

from test_config import HEAD, Conf

QUEUES = [f"198.18.1.1:{port}" for port in range(11211, 11235, 2)]
PLAIN = HEAD + """[service cache]
listen = 198.18.2.254:11211
protocol = memcached
[backend cache 198.18.1.1:11211-11240]
[group cache costly]
types = get:l, get:xl
""" + "".join(f"queues = {queue}\n" for queue in QUEUES)
HEADINGS = PLAIN[:PLAIN.index("queues")]


def wire(bed):
    return bed.port_per_host(2)


@pytest.mark.parametrize("text", [
    HEADINGS + "queues = " + ",\n    ".join(QUEUES),
    HEADINGS + "queues =\n\t" + "\n\t".join(QUEUES),
    HEADINGS + "queues = " + ", ".join(QUEUES),
    PLAIN.replace("get:l, get:xl", '"get:l", "get:xl"'),
    PLAIN.replace("get:l, get:xl", "get:l\n  get:xl"),
    PLAIN.replace("]\n", "]# comment\n"),
], ids=["continued", "below its key", "one line", "quoted items", "types continued", "comments"])
def test_each_spelling_means_the_same(lasting_bed, tmp_path, text):
    conf = Conf(lasting_bed, tmp_path / "weir.ini")
    conf.apply(PLAIN)
    assert conf.apply(text) == []
    assert conf.apply(text.replace("get:xl", "set").replace(QUEUES[-1], QUEUES[0]), "--dry-run")
