"""weir-rocksdb, the example server of libweir's RPC API: directly, and through the box."""

import os
import re
import signal
import struct

import pytest

from services import Client, ports_of
from testbed import BUILD, PATIENCE, read_line

ROCKSDB = BUILD / "weir-rocksdb"
HEADER = struct.Struct("!BBBBIIBBBB")
MAGIC, REPLY = 0xe1, 1
GET, SCAN = 1, 2
OK, NOT_FOUND, BAD_TYPE = b"\0", b"\1", b"\2"
PORTS = range(7000, 7002)
KEYS, SCAN_KEYS = 500, 100

pytestmark = pytest.mark.skipif(not ROCKSDB.exists(), reason="built only where RocksDB is")


def start(bed, host, addr, folder, *words):
    cpus = sorted(os.sched_getaffinity(0))
    process = host.start(ROCKSDB, "--listen", bed.endpoint(addr, PORTS[0]), "--keys", KEYS,
                         "--cpus", f"{cpus[0]},{cpus[-1]}", *words, TMPDIR=folder)
    assert read_line(process) == "ready"
    return process


def stop(process):
    process.send_signal(signal.SIGTERM)
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and not err, err
    return {name: int(count) for name, count in re.findall(r"(\w+) (\d+)", out)}


def call(client, kind, *parts):
    client.next_id += 1
    for number, part in enumerate(parts):
        client.sock.send(HEADER.pack(MAGIC, kind, 0, number, client.next_id, 0, len(parts), 0, 0, 0)
                         + part)
    reply = client.sock.recv(65536)
    *fields, took_ns, count = HEADER.unpack_from(reply)[:7]
    assert fields == [MAGIC, kind, REPLY, 0, client.next_id] and took_ns and count == 1
    return reply[HEADER.size:]


def check_values(client):
    for number in range(0, KEYS, 25):
        key, last = b"key%08d" % number, (number + SCAN_KEYS - 1) % KEYS
        assert call(client, GET, key) == OK + b"value%08d" % number
        assert call(client, SCAN, key) == OK + struct.pack("!I", SCAN_KEYS) + b"value%08d" % last
    assert call(client, GET, b"key0", b"0000", b"042") == OK + b"value00000042"
    assert call(client, GET, b"").startswith(OK + b"value")
    assert call(client, GET, b"no such key") == NOT_FOUND
    assert call(client, 9, b"") == BAD_TYPE


@pytest.mark.parametrize("mode", ["ports", "reuseport", "shared", "reserved"])
def test_every_mode_serves_without_a_box(bed, tmp_path, mode):
    process = start(bed, bed.box, "127.0.0.1", tmp_path, "--mode", mode, "--scan-keys", SCAN_KEYS)
    client = Client(bed.box, PORTS[0], "127.0.0.1")
    check_values(client)
    assert stop(process)["served"] == client.next_id
    assert not list(tmp_path.iterdir())


def test_a_given_database_is_kept_and_scans_are_sized(bed, tmp_path):
    process = start(bed, bed.box, "127.0.0.1", tmp_path, "--db", tmp_path / "db")
    reply = call(Client(bed.box, PORTS[1], "127.0.0.1"), SCAN, b"key00000000")
    count, = struct.unpack_from("!I", reply, 1)
    assert reply[:1] + reply[5:] == OK + b"value%08d" % ((count - 1) % KEYS)
    stop(process)
    assert (tmp_path / "db/CURRENT").exists()


@pytest.mark.parametrize("words", [("--cpus", "1-0"), ("--cpus", "0,"), ("--mode", "fast"),
                                   ("--keys", "0"), ("--cpus", "0", "--mode", "reserved")])
def test_bad_usage_is_explained(bed, words):
    assert words[0] in bed.box.run(ROCKSDB, "--listen", "127.0.0.1:7000", *words, status=2).stderr


@pytest.mark.parametrize("ipv6", [False, True])
def test_get_and_scan_through_the_box(make_bed, tmp_path, ipv6):
    bed = make_bed(ipv6=ipv6)
    server, client = bed.one_armed(2).attach().hosts
    process = start(bed, server, server.addr, tmp_path, "--scan-keys", SCAN_KEYS)
    bed.weir("service", "add", "db", "--listen", bed.endpoint(client.box_addr, PORTS[0]),
             "--protocol", "weir", "--idempotent", f"{GET},{SCAN}")
    bed.weir("backend", "add", "db", ports_of(bed, server, PORTS))
    check_values(Client(client, PORTS[0]))
    assert stop(process)["malformed"] == 0
