"""The readiness probe, and waiting for a drained box to be idle."""

import os

import pytest

from boxes import locked
from metrics import HTTP, get
from servers import start_memcached
from services import Raw
from testbed import PATIENCE, WEIR, joined, wait_until
from traffic import cache_traffic


def probe(host, path="/ready", **options):
    return get(host, path, **options)


def unready(host, *words):
    status, text = probe(host, *words)
    assert status == 503, text
    return text


def test_the_probe_says_why_a_box_is_not_ready(bed):
    server, client = bed.one_armed(2).attach("--mode", "generic").serve("--http", HTTP).hosts
    box = bed.box
    assert probe(box) == (200, "ready\n") and probe(box, method="HEAD") == (200, "")
    assert [probe(box, path)[0] for path in ["/", "/readyx"]] == [404, 404]
    assert probe(box, method="POST")[0] == 405
    with pytest.raises(ConnectionRefusedError):
        probe(client, addr=box.addr)

    assert "no service 'raw'" in unready(box, "/ready/raw")
    raw = Raw(bed, server, client)
    assert probe(box, "/ready/raw")[0] == 200
    bed.weir("backend", "drain", "raw", raw.backend)
    assert "all are drained" in unready(box, "/ready/raw") and probe(box)[0] == 200

    bed.weir("drain")
    box.kill_controller()
    box.serve("--http", f":{HTTP}")
    assert "draining" in unready(box) and bed.ask("status")["draining"]
    bed.weir("undrain")
    assert probe(box)[0] == 200 and not bed.ask("status")["draining"]
    box.ip("link set port0 down")
    assert "no attached interface is up" in unready(box)
    bed.stop_controller()


def test_the_probe_outlasts_a_held_lock_and_idle_connections(sites):
    site = sites.one_armed(1)
    box = site.serve("--http", HTTP).box
    with locked(site.pin_dir):
        assert probe(box)[0] == 200

    def open_files():
        return len(os.listdir(f"/proc/{box.controller.pid}/fd"))

    usual = open_files()
    idle = [box.tcp("127.0.0.1", HTTP, ("127.0.0.2", 0)) for _ in range(40)]
    garbled = box.tcp("127.0.0.1", HTTP)
    garbled.sendall(b"GET /" + b"x" * 20000)
    assert probe(box)[0] == 200 and idle[-1].recv(1) == b"" and open_files() < usual + 30


def test_bad_http_addresses_are_refused(sites):
    site = sites.one_armed(1)
    for text in ["", "0", "65536", "1234567890", "127.0.0.1", "[::1]"]:
        site.weir("serve", "--http", text, status=2)
    assert "cannot listen for HTTP" in site.refusal("serve", "--http", f"{site.hosts[0].addr}:80")
    site.serve("--http", f"[::1]:{HTTP}")
    assert probe(site.box, addr="::1")[0] == 200


def test_waiting_names_what_is_still_in_flight(bed):
    server, client = bed.one_armed(2).attach().serve().add_job(1).hosts
    raw = Raw(bed, server, client)
    for words in [["--idle", "1s"], ["--wait", "1s"], ["--wait", "soon"]]:
        bed.weir("drain", *words, status=2)

    def left():
        return bed.weir("drain", "--wait", "1ms", "--idle", "1ms", status=None).stderr

    def reply_is_named():
        request = raw.send()
        index, datagram, sender = raw.take()
        why = left()
        raw.queues[index].sendto(datagram, sender)
        return raw.sock.recv(99) == request and "has yet to answer for the service 'raw'" in why

    wait_until(reply_is_named, "a reply that is due")
    worker, = joined(bed.workers(1, "-"))
    assert "the job 'job' is running" in left()
    worker.finish()
    wait_until(lambda: not left(), "the box to be idle")

    start_memcached(bed, server, client)
    with cache_traffic(client, client.box_addr):
        wait_until(lambda: "still come for the service 'cache'" in bed.weir(
            "drain", "--wait", "200ms", "--idle", "200ms", status=None).stderr, "arrivals")

    bed.weir("undrain")
    waiting = bed.box.start(WEIR, "drain", "--wait", "1min", "--idle", "1min")
    wait_until(lambda: bed.ask("status")["draining"], "the drain")
    bed.weir("undrain")
    assert "back into use" in waiting.communicate(timeout=PATIENCE)[1] and waiting.returncode == 1
