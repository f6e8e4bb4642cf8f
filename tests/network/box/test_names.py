"""Names that users chose stay text. All output here is decoded strictly, as UTF-8."""

import json
import os
import unicodedata
from xml.etree import ElementTree

import pytest

from boxes import weir
from metrics import HTTP, Scrape, get
from services import Raw
from testbed import KEY

# Each with what a terminal and JSON are given for it. All fit an interface.
ODD = [('q"\\\'', 'q"\\\'', 'q"\\\''),
       ("<b>&amp", "<b>&amp", "<b>&amp"),
       ("é日本", "é日本", "é日本"),
       ("e\x1b[2J\x07\x7f", "e?[2J??", "e\x1b[2J\x07\x7f"),
       ("c\x9b2J\u202e", "c?2J?", "c\x9b2J\u202e"),
       (os.fsdecode(b"b\xff\x9b\xc3"), "b???", "b\ufffd\ufffd\ufffd")]
NUMERIC = ["0", "007", "1e3", "NaN", "null", "true"]
NAMES = ODD + [(name,) * 3 for name in NUMERIC[:2]]
TYPED, SHOWN, IN_JSON = map(list, zip(*NAMES))


def harmless(text):
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf")], text
    return text


def plain_output(*words, status=0):
    done = weir(*words, status=status)
    return harmless(done.stdout), harmless(done.stderr)


@pytest.fixture
def site(sites):
    return sites.one_armed(2).serve()


def test_workload_types(tmp_path):
    words = ["plan", "rpc", "--servers", 2, "--cores", 4, "--requests", 2000, "--workload",
             ",".join(f"{name}={10 + i}us:1" for i, name in enumerate(TYPED))]
    text, _ = plain_output(*words, "--svg", tmp_path / "chart.svg")
    assert all(f"\n  {name} " in text for name in SHOWN)
    assert [row["type"] for row in json.loads(plain_output(*words, "--json")[0])["types"]] == \
        IN_JSON
    labels = ElementTree.parse(tmp_path / "chart.svg").iter("{http://www.w3.org/2000/svg}text")
    assert [label.text for label in labels if label.get("font-weight")] == SHOWN


@pytest.mark.parametrize("kind", ["host", "box", "switch"])
def test_cluster_files(tmp_path, kind):
    def plan(name, *words, status=0):
        names = {"host": "h", "box": "b", "switch": "s", kind: name}
        text = "[switch {switch}]\n[host {host}]\nuplink = {switch}\nrate = 1gbit\nranks = 2\n" \
               "[box {box}]\nuplink = {switch}\nrate = 1gbit\n".format(**names)
        (tmp_path / "cluster.ini").write_bytes(os.fsencode(text))
        return plain_output("plan", "allreduce", tmp_path / "cluster.ini", "--json", *words,
                            status=status)

    for name, _, _ in ODD:
        out, err = plan(name, status=1)
        assert "line " in err and err == f"weir: {json.loads(out)['error']}\n"
    result = json.loads(plan("007", "--form", "boxes", "--job", "1e3", "--key-file", ODD[3][0])[0])
    assert [result[key][0]["name"] for key in ("hosts", "boxes")] == \
        ["007" if kind == one else one[0] for one in ("host", "box")]


def test_odd_names_are_refused_in_plain_text(site):
    Raw(site, *site.hosts)
    for name, shown, _ in ODD:
        for words in [("job", "add", name, "--ranks", 1), ("tenant", "add", name, "--ranks", 1),
                      ("service", "add", name), ("job", "del", name),
                      ("group", "add", "raw", name, "--types", 1, "--queues", "none"),
                      ("group", "add", "raw", "g", "--types", name, "--queues", "none")]:
            done = site.weir(*words, "--json", status=None)
            assert done.returncode and f"'{shown}'" in harmless(done.stderr)
            assert f"'{shown}'" in json.loads(harmless(done.stdout))["error"]


def test_a_worker_cannot_bring_an_odd_name(site):
    site.add_tenant()
    for name, _, _ in ODD:
        for job in name, f"team/{name}":
            line, = site.worker(0, 1, "i32:sum:1", WEIR_JOB=job, JOIN_TIMEOUT_MS=300).finish(1)
            assert harmless(line).startswith("error ")
    assert not site.list("job") and not harmless(site.log())


def test_names_that_look_like_numbers_stay_strings(site):
    for number, name in enumerate(NUMERIC):
        site.add_job(1, name=name).weir("tenant", "add", name, "--ranks", 1, "--key", KEY)
        site.weir("service", "add", name, "--protocol", "weir", "--listen",
                  f"{site.box.addr}:{7000 + number}")
        site.weir("group", "add", name, name, "--types", 0, "--queues", "none")
    status = site.ask("status")
    for key in "jobs", "tenants", "services":
        assert [row["name"] for row in status[key]] == NUMERIC
    assert [(row["groups"][1]["name"], row["groups"][1]["types"])
            for row in status["services"]] == [(name, ["0"]) for name in NUMERIC]
    assert [line.split()[0] for line in site.weir("job", "list").stdout.splitlines()[1:]] == NUMERIC


def test_interfaces(bed, tmp_path):
    box = bed.box
    for number, name in enumerate(TYPED):
        box.run("ip", "link", "add", "name", name, "type", "veth", "peer", "name", f"peer{number}")
    harmless(box.weir("attach", *TYPED, "--mode", "generic").stdout)
    text = harmless(box.weir("status").stdout)
    assert all(f"\n  {name} " in text for name in SHOWN)
    status = json.loads(harmless(box.weir("status", "--json").stdout))
    assert [row["name"] for row in status["interfaces"]] == IN_JSON

    for words in [], ["--json"]:
        assert "<b>&amp" in harmless(box.weir("doctor", *words, status=None).stdout)

    box.serve("--http", HTTP)
    scrape = Scrape(box).checked()
    assert list(scrape.by("interface_attached", "interface")) == SHOWN and harmless(scrape.text)

    shown = box.weir("showconf")
    assert all(f"[interface {name}]" in harmless(shown.stdout) for name in SHOWN)
    unnamable = [name for name, seen, _ in NAMES if name != seen]
    assert harmless(shown.stderr).count("rename it") == len(unnamable)
    box.weir("detach", *unnamable)
    (tmp_path / "weir.conf").write_text(box.weir("showconf").stdout)
    assert not box.ask("apply", tmp_path / "weir.conf")["changes"]


def test_a_name_in_a_probe(sites):
    site = sites.one_armed(1)
    box = site.serve("--http", HTTP).box
    assert "no service '?[2J?'" in get(box, "/ready/%1b%5b2J%ff")[1]


def test_names_that_come_out_alike_make_one_series(bed):
    names = ["a\x01", "a\x02"]
    for number, name in enumerate(names):
        bed.box.run("ip", "link", "add", "name", name, "type", "veth", "peer", "name", f"p{number}")
    bed.weir("attach", *names, "--mode", "generic")
    assert Scrape(bed.serve("--http", HTTP).box).by("interface_attached", "interface") == {"a?": 1}
