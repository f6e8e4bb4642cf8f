"""weir-rocksdb, the example server of libweir's RPC API: directly, and through the box."""

import struct

import pytest

from servers import ROCKSDB, ROCKSDB_KEYS, run_rocksdb, stop_example
from services import REPLY, RPC_HEADER, Client, add_service, ports_of, rpc_request

GET, SCAN = 1, 2
OK, NOT_FOUND, BAD_TYPE = b"\0", b"\1", b"\2"
PORTS = range(7000, 7002)
KEYS, SCAN_KEYS = ROCKSDB_KEYS, 100


def call(client, kind, *parts):
    client.next_id += 1
    for number, part in enumerate(parts):
        client.sock.send(rpc_request(kind, client.next_id, part, number, len(parts)))
    reply = client.sock.recv(65536)
    *fields, took_ns, count = RPC_HEADER.unpack_from(reply)[:7]
    assert fields == [0xe1, kind, REPLY, 0, client.next_id] and took_ns and count == 1
    return reply[RPC_HEADER.size:]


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
    process = run_rocksdb(bed.box, "127.0.0.1", tmp_path, "--mode", mode, "--scan-keys", SCAN_KEYS)
    client = Client(bed.box, PORTS[0], "127.0.0.1")
    check_values(client)
    assert stop_example(process)["served"] == client.next_id
    assert not list(tmp_path.iterdir())


def test_a_given_database_is_kept_and_scans_are_sized(bed, tmp_path):
    process = run_rocksdb(bed.box, "127.0.0.1", tmp_path, "--db", tmp_path / "db")
    reply = call(Client(bed.box, PORTS[1], "127.0.0.1"), SCAN, b"key00000000")
    count, = struct.unpack_from("!I", reply, 1)
    assert reply[:1] + reply[5:] == OK + b"value%08d" % ((count - 1) % KEYS)
    stop_example(process)
    assert (tmp_path / "db/CURRENT").exists()


@pytest.mark.parametrize("words", [("--cpus", "1-0"), ("--cpus", "0,"), ("--mode", "fast"),
                                   ("--keys", "0"), ("--cpus", "0", "--mode", "reserved")])
def test_bad_usage_is_explained(bed, words):
    assert words[0] in bed.box.run(ROCKSDB, "--listen", "127.0.0.1:7000", *words, status=2).stderr


@pytest.mark.parametrize("ipv6", [False, True])
def test_get_and_scan_through_the_box(sites, tmp_path, ipv6):
    site = sites.one_armed(2, ipv6=ipv6)
    server, client = site.hosts
    process = run_rocksdb(server, server.addr, tmp_path, "--scan-keys", SCAN_KEYS)
    add_service(site, "db", "weir", site.endpoint(client.box_addr, PORTS[0]),
                ports_of(site, server, PORTS), "--idempotent", f"{GET},{SCAN}")
    check_values(Client(client, PORTS[0]))
    assert stop_example(process)["malformed"] == 0
