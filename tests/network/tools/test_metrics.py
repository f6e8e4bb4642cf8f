"""/metrics, the example alerts, and what the manual says of both."""

import re
import struct
import time

import pytest

import maps
from boxes import locked
from metrics import HTTP, Scrape, get, promtool
from servers import TIMERS, run_example
from services import Raw, ports_of, rpc_request
from testbed import KEY, ROOT, STRAGGLERS_TOOL, joined, together, wait_until

ALERTS = ROOT / "contrib/alerts.yml"
WRITER = 32  # where weir_config names the process that is writing


@pytest.fixture
def site(sites):
    return sites.one_armed(2).serve("--http", HTTP)


def test_the_alerts_fire_when_they_should():
    cases = ROOT / "tests/network/tools/alert_cases.yml"
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", cases)
    assert re.findall(r"alert: (\w+)", ALERTS.read_text()) == \
        re.findall(r"alertname: (\w+)", cases.read_text())


@pytest.mark.xdp
def test_an_empty_box(site):
    box = site.box
    scrape = Scrape(box).checked()
    (labels, _), = scrape.rows("build_info")
    assert labels == {key: str(value or "") for key, value in box.ask("--version").items()}
    assert scrape.value("interface_attached") == scrape.value("interface_up") == 1
    assert not scrape.value("draining") and get(box, "/metrics/x")[0] == 404
    site.weir("drain")
    box.ip("link set port0 down", "link set port0 xdp off")
    scrape = Scrape(box)
    assert scrape.value("interface_attached") == scrape.value("interface_up") == 0
    assert scrape.value("draining")
    site.stop_controller()


def occupy(bed):
    """Gives every metric a series. Returns once nothing changes any more."""
    bed.add_tenant().add_job(2, "--quorum", 1, "--deadline", "1ms")
    quorate = bed.workers(2, tool=STRAGGLERS_TOOL)
    assert all(rank.next().startswith("ok") for rank in quorate)
    assert quorate[0].do("quorum:1:0:1000").startswith("ok")
    ranks = joined(bed.workers(2, "-", WEIR_JOB="team/a"))
    together(ranks, "i32:sum:5000")
    ranks[0].go("i32:sum:9")
    bed.worker(0, 1, "i32:sum:1", WEIR_KEY="wrong").finish(1)
    raw = Raw(bed, *bed.hosts)
    raw.sock.send(b"x")
    wait_until(lambda: [raw.echo(1) for _ in range(20)] and
               bed.list("type")[0]["cost_us"], "a cost")
    wait_until(lambda: bed.list("job")[1]["waiting_for"], "the call")
    return raw


@pytest.mark.smoke
def test_a_busy_box(site):
    box = site.box
    raw = occupy(site)
    scrape, status = Scrape(box).checked(), site.ask("status")
    assert scrape.by("drops_total", "reason").keys() == status["drops"].keys()
    assert scrape.by("packets_total", "kind").keys() == status["packets"].keys()
    assert scrape.value("drops_total", reason="short_request") == 1
    assert scrape.value("refused_joins_total", reason="bad_key") >= 1
    assert scrape.value("tenant_jobs", tenant="team") == 1
    assert scrape.by("job_running", "job_name") == {"job": 1, "team/a": 1}
    assert scrape.by("job_late_calls_total", "rank", job_name="job") == {"1": 1}
    assert scrape.by("job_waiting_for", "rank", job_name="team/a") == {"1": 1}
    assert scrape.value("job_bytes_total", job_name="team/a") >= 2 * 4 * 5000
    assert scrape.value("service_requests_total") == raw.sent == \
        scrape.value("type_requests_total", service="raw", type="1") == \
        scrape.value("type_latency_seconds_count") == \
        sum(scrape.by("queue_requests_total", "queue").values())
    wait_until(lambda: abs(Scrape(box).value("type_cost_seconds") * 1e6 -
                           site.list("type")[0]["cost_us"]) < 0.1, "the same cost")

    secrets = [KEY, *re.findall(r"key-digest = (\w+)", site.weir("showconf", "--keys").stdout)]
    with maps.pinned(site.pin_dir / "maps/weir_members") as members:
        for member in members.entries().values():
            token, = struct.unpack_from("Q", member)
            secrets += [str(token), f"{token:x}", member[:8].hex()]
    shown = scrape.text + site.weir("top", "--count", 1, "--interval", "100ms", "--json").stdout
    assert len(secrets) == 3 + 4 * 3 and not [secret for secret in secrets if secret in shown]

    # Each metric has a row in the manual, with its labels, and nothing names one that is not there.
    manual = (ROOT / "docs/operate/monitoring.md").read_text()
    assert set(re.findall(r"# TYPE (\w+)", scrape.text)) <= set(re.findall(r"\w+", manual))
    for text in manual, ALERTS.read_text():
        for name in re.findall(r"\bweir_\w+", text):
            assert name in scrape.series or f"{name}_bucket" in scrape.series, name
    labels = {key for rows in scrape.series.values() for row in rows for key in row[0]}
    assert set(re.findall(r"\$labels\.(\w+)", ALERTS.read_text())) <= labels
    assert not labels & {"job", "instance"}
    site.stop_controller()


def test_a_latency_lands_in_its_bucket(site):
    box, raw = site.box, Raw(site, *site.hosts)
    start = time.monotonic()
    raw.send()
    index, datagram, sender = raw.take()
    assert sorted(Scrape(box).by("queue_depth", "queue").values()) == [0, 1] or \
        time.monotonic() - start > 2
    time.sleep(0.02)
    raw.queues[index].sendto(datagram, sender)
    raw.sock.recv(99)
    took, scrape = time.monotonic() - start, Scrape(box)
    latency = scrape.value("type_latency_seconds_sum")
    assert 0.02 <= latency <= took and not any(scrape.by("queue_depth", "queue").values())
    buckets = scrape.by("type_latency_seconds_bucket", "le")
    assert len(buckets) == 21
    assert buckets == {bound: latency < float(bound) for bound in buckets}


def test_a_scrape_takes_no_lock_and_leaves_the_writers_mark(bed):
    box = bed.one_armed(2).attach().serve("--http", HTTP).box
    with locked(bed.add_job(2).pin_dir):
        with maps.pinned(bed.pin_dir / "maps/weir_config") as config:
            before = config.get(maps.index(0))
            marked = before[:WRITER] + maps.index(box.controller.pid) + before[WRITER + 4:]
            config.set(maps.index(0), marked)
            assert Scrape(box).value("job_max_ranks") == 2
            assert config.get(maps.index(0)) == marked


@pytest.mark.long
def test_a_full_box(site, tmp_path):
    """With more types than a scrape takes: the first nine services get all 256."""
    box = site.box
    server, client = site.hosts
    text = "[weir]\nversion = 1\n[interface port0]\n"
    text += "".join(f"[job j{number}]\nranks = 2\nkey = {KEY}\n" for number in range(256))
    for number in range(64):
        ports = range(7000 + 16 * number, 7016 + 16 * number)
        text += f"[service s{number}]\nlisten = {box.addr}:{5000 + number}\nprotocol = weir\n" \
                f"[backend s{number} {ports_of(site, server, ports)}]\n"
    (tmp_path / "weir.ini").write_text(text)
    site.weir("apply", tmp_path / "weir.ini")
    run_example(server, TIMERS, f"{server.addr}:7000-8023")
    for number in range(9):
        sock = client.connect(5000 + number)
        for serial, kind in enumerate([*range(256), 200]):
            sock.send(rpc_request(kind, serial, struct.pack("!Q", 1)))
            sock.recv(99)
    scrape = Scrape(box).checked()
    assert [len(scrape.rows(name)) for name in ("job_calls_total", "service_info", "queue_depth",
                                                "type_latency_seconds_count")] == \
        [256, 64, 1024, 9 * 32]
    assert scrape.value("type_requests_total", service="s8", type="200") == 2
    assert scrape.value("service_requests_total", service="s8") == 257
    frame = site.ask("top", "--count", 1, "--interval", "100ms")
    assert [len(frame[key]) for key in ("jobs", "services", "queues", "types")] == \
        [256, 64, 1024, 9 * 256]

    box.tcp("127.0.0.1", HTTP).sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    site.allreduce(2, "i32:sum:9", WEIR_JOB="j255")
    assert get(box, "/ready")[0] == 200
    site.stop_controller()
