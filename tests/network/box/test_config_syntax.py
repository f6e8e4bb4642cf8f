"""Configuration files as people write them, mistakes included."""

import re

import pytest

from configs import CONFIG_1, HEAD, JOB, SERVICE, Conf

QUEUES = [f"198.18.1.1:{port}" for port in range(11211, 11235, 2)]
PLAIN = HEAD + """[service cache]
listen = 198.18.2.254:11211
protocol = memcached
[backend cache 198.18.1.1:11211-11240]
[group cache costly]
types = get:l, get:xl
""" + "".join(f"queues = {queue}\n" for queue in QUEUES)
HEADINGS = PLAIN[:PLAIN.index("queues")]


@pytest.fixture
def conf(sites, tmp_path):
    return Conf(sites.port_per_host(2), tmp_path / "weir.ini")


@pytest.mark.long_variants
@pytest.mark.parametrize("text", [
    HEADINGS + "queues = " + ",\n    ".join(QUEUES),
    HEADINGS + "queues =\n\t" + "\n\t".join(QUEUES),
    HEADINGS + "queues = " + ", ".join(QUEUES),
    PLAIN.replace("get:l, get:xl", '"get:l", "get:xl"'),
    PLAIN.replace("get:l, get:xl", "get:l\n  get:xl"),
    PLAIN.replace("]\n", "]# comment\n"),
], ids=["continued", "below its key", "one line", "quoted items", "types continued", "comments"])
def test_each_spelling_means_the_same(conf, text):
    conf.apply(PLAIN)
    assert conf.apply(text) == []
    assert conf.apply(text.replace("get:xl", "set").replace(QUEUES[-1], QUEUES[0]), "--dry-run")


def test_files_read_alike_as_people_save_them(bed, tmp_path):
    conf = Conf(bed.port_per_host(2), tmp_path / "weir.ini")
    text = re.sub(r"^#.*\n", "", CONFIG_1.read_text())
    text = text.replace("config-1.key", str(CONFIG_1.with_suffix(".key")))
    conf.apply(text)
    for saved in [
        "\ufeff" + text.replace("\n", "\r\n"),
        re.sub(r"^(\[\w+|[-\w]+ =)", lambda word: word[0].upper(), text, flags=re.M),
        re.sub(r"= (native|memcached|yes|pallas|flush|none|20ms)$", lambda word: word[0].upper(),
               text, flags=re.M),
        re.sub(r"^(.*)$", r" \t\1  ; a note", text, flags=re.M).replace(" = ", "\t=  "),
        re.sub(r" = (.*)", r'="\1"', text).replace(",", ", "),
        text.replace("20ms", "0.02 s").replace("2min", "120 s").replace("yes", "true"),
        "\n\n".join(reversed(text.split("\n\n"))).rstrip(),
    ]:
        assert saved != text and conf.apply(saved) == []


MISTAKES = [
    ("[jbo x]", 1, "did you mean 'job'?"),
    ("[job x]\nkey = k\nrnaks = 2", 3, "did you mean 'ranks'?"),
    ("[job x]\nkey = k", 1, "ranks is required"),
    ("[job x]\nranks = two\nkey = k", 2, ": ranks takes a number from 1"),
    ("[job x]\nranks = 2\nlease = 20\nkey = k", 3, "lease takes a time"),
    ("[job x]\ndeadline = 1ms\nranks = 2\nkey = k", 2, ": deadline needs quorum"),
    ("[job x]\nranks = 2", 1, "'x' is new, so it needs a key"),
    ("[job x]\nkey-file = none\nranks = 2", 2, "cannot open the key file"),
    ("[job x]\nkey-digest = 12\nranks = 2", 2, "64 hexadecimal digits"),
    ("[job x y]\nranks = 2", 1, "cannot name a job"),
    ("[job job]", 1, "[job job] is on line 5 already"),
    ("[interface port9]", 1, "there is no interface port9"),
    ("[interface prot1]", 1, "did you mean 'port1'?"),
    ("[interface a\x01]", 1, "a file cannot name the interface a?"),
    ("[interface a\u202eb]", 1, "a file cannot name the interface a?b"),
    ("[interface a[0]]", 1, "a file cannot name the interface a[0]"),
    ("[interface lo]", 1, "not an Ethernet interface"),
    ("[interface x]\nmode = natvie", 2, "Did you mean 'native'?"),
    ("[service x]\nprotocol = memcache\nlisten = 198.18.1.254:1", 2, "Did you mean 'memcached'?"),
    ("[service x]\nlisten = 198.18.1.254\nprotocol = dns", 2, "not of the form"),
    ("[service x]\nlisten = 198.18.1.7:1\nprotocol = dns", 1, "not an address of this host"),
    ("[service x]\nlisten = 198.18.2.254:5000\nprotocol = dns", 1, "'raw' already has"),
    ("[service x]\nreplicated = yse", 2, "did you mean 'yes'?"),
    ("[backend rwa 198.18.1.1:1]", 1, "did you mean 'raw'?"),
    ("[backend raw]", 1, "[backend SERVICE ADDR:PORT[-PORT]]"),
    ("[backend raw 198.18.1.1:6001-6002]", 1, "198.18.1.1:6001 is a queue already"),
    ("[backend raw 198.18.1.1:1,198.18.1.2:1]", 1, "one server"),
    ("[backend raw 198.18.9.1:1]", 1, "no route to 198.18.9.1"),
    ("[backend raw [fd57::1]:1]", 1, "must use that IP version"),
    ("[backend raw 198.18.1.1:1-1023]", 1, "only 1022 are free"),
    ("[backend raw 198.18.1.1:1]\nports = 2", 2, "takes no setting"),
    ("[group raw g]\ntypes = 256\nqueues = 198.18.1.1:6000", 2, "numbers up to 255"),
    ("[group raw g]\nqueues = 198.18.1.1:7\ntypes = 2", 2, "is no queue of the service"),
    ("[group x g]\ntypes = gte\nqueues = none\n[service x]\nlisten = 198.18.1.254:1\n"
     "protocol = memcached", 2, "did you mean 'get'?"),
    ("[group x g]\ntypes = get:xxl\nqueues = none\n[service x]\nlisten = 198.18.1.254:1\n"
     "protocol = memcached", 2, "did you mean 'get:xl'?"),
    ("[backend x 198.18.1.1:1]\n[backend x 198.18.1.2:1]\n[service x]\nlisten = 198.18.1.254:1\n"
     "protocol = memcached", 2, "stale values"),
    ("[backend x 198.18.1.254:2@9999]\n[service x]\nlisten = 198.18.1.254:1\nprotocol = dns", 1,
     "there is no CPU 9999"),
]


def test_a_mistake_names_its_line_and_changes_nothing(conf):
    good = HEAD + JOB + SERVICE
    conf.apply(good)
    before, start = conf.maps(), good.count("\n")
    for text, line, phrase in MISTAKES:
        for words in [], ["--dry-run"]:
            said = conf.refusal(good.replace("ranks = 2", "ranks = 3") + text, *words)
            assert f"weir: {conf.path}: line {start + line}: " in said and phrase in said, text
    assert "must start with [weir]" in conf.refusal("")
    assert "line 2: the file has configuration version 2, and this weir knows up to version 1" in (
        conf.refusal(good.replace("version = 1", "version = 2\nnew = 1") + "[novelty x]"))
    assert "through port0, which the file leaves out" in conf.refusal(
        good.replace("[interface port0]", ""))
    assert conf.maps() == before
