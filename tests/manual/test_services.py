"""Follows the pages about services, and those that set up a box for both jobs."""

import json
import os
import re

from programs import build
from reader import swapped
from dns_mock import A, header, query
from replicas import Cache
from servers import NSD_CONFIG, ZONE, run_memcached
from services import Client
from testbed import KEY, PATIENCE, wait_until


def start_memcached(reader):
    run_memcached(reader.bed, reader["server"], reader["server"].addr)


def serve_cache(reader):
    start_memcached(reader)
    reader.serve()
    reader.type("box", "weir service add cache --listen 10.0.0.1:11211 --protocol memcached\n"
                "weir backend add cache 10.0.0.5:11211-11214")


def wait_for_port(host, port):
    wait_until(lambda: f":{port} " in host.run("ss", "-Hlun").stdout, f"port {port}")


def assert_cache_answers(reader, addr):
    client = Client(reader["client"], 11211, addr)
    assert client.ask(b"set greeting 0 0 5\r\nhello\r\n") == b"STORED\r\n"
    assert b"hello" in client.ask(b"get greeting\r\n", b"END\r\n")


def start_nsd(reader, host, settings, port):
    rest = NSD_CONFIG[NSD_CONFIG.index("    username"):].format(folder=reader.folder)
    reader.save("zone", ZONE)
    reader.save("nsd.conf", settings + rest)
    reader.type(host, "nsd -d -c $PWD/nsd.conf &")
    wait_for_port(reader[host], port)


def add_dns_address(reader):
    reader["box"].add_addr("192.0.2.53", "eth0")
    reader["client"].ip("route add 192.0.2.53 via 10.0.0.1")


def assert_dns_answers(reader):
    sock = Client(reader["client"], 53, "192.0.2.53").sock
    sock.send(query("www.weir.test", A))
    assert header(sock.recv(512)) == (7, 0x8400, 1)
    assert sum(row["requests"] for row in reader["box"].ask("backend", "list")["backends"]) == 1


def test_configuration(reader):
    start_memcached(reader)
    text = reader.block("[weir]")
    reader.save("train.key", KEY)
    reader.save("lab.key", KEY)
    reader.save("weir.ini", text.replace("protocol", "protocl"))
    error_out = reader.block("did you mean").removesuffix("...\n")
    assert reader.type("box", "! weir apply weir.ini").startswith(error_out)

    reader.save("weir.ini", text)
    *commands, serve = reader.block("weir apply").splitlines()
    for command in commands:
        assert "group cache costly" in reader.type("box", command)
    reader.run("box", "--keys")
    reader["box"].weir("detach", "--all")
    reader.type("box", f"{{ {serve}\n}} >log &")
    wait_until(lambda: "ready" in reader.type("box", "cat log || true"), "the controller")
    assert_cache_answers(reader, "10.0.0.1")
    for job in "train", "lab/mine":
        reader.on_workers(2, "weir bench barrier", WEIR_ADDR="box", WEIR_JOB=job, WEIR_KEY=KEY)

    def members():
        return {job["name"]: job["members"] for job in reader["box"].ask("job", "list")["jobs"]}

    wait_until(lambda: not members()["train"], "the run to end")
    reader.start(reader.workers(1)[0], "weir bench barrier", RANK=0, WORLD_SIZE=2,
                 WEIR_ADDR="box", WEIR_JOB="train", WEIR_KEY=KEY)
    wait_until(lambda: members()["train"], "a run to begin")
    reader.save("weir.ini", swapped(text, ("2 min", "30 s"), ("11214]", "11215]")))
    difference = reader.type("box", "weir apply --dry-run weir.ini").split()
    assert " ".join(reader.block("ACTION").split()) in " ".join(difference)


def test_services(reader):
    reader.run("server", "memcached -u")
    wait_for_port(reader["server"], 11214)
    reader.run("box", "weir attach")
    reader.run("client", "weir-mix")
    assert "get:xl" in reader.run("box", "type list")
    reader.run("box", "group add cache")
    assert_cache_answers(reader, "10.0.0.1")

    scans = reader["server"].udp(7003)
    reader.run("box", "--protocol raw")
    Client(reader["client"], 7000).sock.send(b"\x02four and more")
    assert scans.recv(100).endswith(b" and more")


def test_local(reader):
    cpus = min(os.cpu_count(), 4)
    add_dns_address(reader)
    start_nsd(reader, "box", f"server:\n server-count: {cpus}\n reuseport: yes\n"
              " ip-address: 192.0.2.53\n", 53)
    wait_until(lambda: reader["box"].run("ss", "-Hlun").stdout.count(":53 ") == cpus, "NSD")
    reader.run("box", "weir attach", ("@0-3", f"@0-{cpus - 1}"))
    assert_dns_answers(reader)


def test_dns(reader):
    add_dns_address(reader)
    start_nsd(reader, "server", reader.block("server-count"), 5304)
    reader["box"].weir("attach", "eth0")
    reader.run("box", "service add")
    assert_dns_answers(reader)
    reader["box"].nft(reader.block("table ip"))


def test_scheduling(reader):
    serve_cache(reader)
    for command in reader.block("--policy").splitlines():
        reader.type("box", command)
        assert reader["box"].ask("service", "list")["services"][0]["policy"] == command.split()[-1]


def test_replicas(reader):
    def parts():
        return [row["replica"] for row in reader["box"].ask("backend", "list")["backends"]]

    start = reader.block("memcached -u")
    for server in reader["server"], reader["server2"]:
        reader.type(server.name, start.replace("10.0.0.5", server.addr))
        wait_for_port(server, 11211)
    assert "REPLICA" in reader.run("box", "weir attach")
    wait_until(lambda: parts() == ["first", "copy"], "the second replica")
    cache = Cache(reader["client"], 11211, "10.0.0.1")
    cache.set(b"greeting", b"hello")
    assert cache.reads(b"greeting") == {b"hello"}

    reader.run("box", "backend drain", ("# restart it here", """
        until weir backend list cache | grep -q stale; do sleep 0.1; done"""))
    wait_until(lambda: parts() == ["copy", "first"], "the first replica's return")
    cache.set(b"greeting", b"again")
    assert cache.reads(b"greeting") == {b"again"}


def test_kernel_path(reader):
    box = reader["box"]
    box.nft(reader.block("table inet"))
    serve_cache(reader)
    assert_cache_answers(reader, "10.0.0.1")
    assert box.packets("resumed")
    reader.run("box", "--allow", ("10.0.1.0", "10.0.0.0"))
    box.stop_controller()
    assert_cache_answers(reader, "10.0.0.1")
    reader.save("unbound.conf", reader.block("proxy-protocol-port"))
    reader.type("server", "unbound-checkconf unbound.conf")


def test_planning(reader):
    assert "jsq2" in reader.run("client", "--workload", ("--svg", "--requests 20000 --svg"))
    assert "<svg" in (reader.folder / "latency.svg").read_text()
    serve_cache(reader)
    start_load(reader, "10.0.0.1")
    assert "get:xl" in reader.run("box", "--service")


def start_load(reader, addr):
    """Returns once the box knows what the costly type costs."""
    reader.type("client", f"weir-mix --rate 500 --duration {2 * PATIENCE}s {addr}:11211 &\n"
                "echo $! >load.pid")
    wait_until(lambda: any(row["type"] == "get:xl" and row["cost_us"]
                           for row in reader["box"].ask("type", "list")["types"]), "costs")


def test_redundancy(reader):
    start_memcached(reader)
    setting_up, address = reader.block("--shared"), reader.block("dev lo")
    for name in "box", "standby":
        reader.type(name, setting_up + address)
    reader.run("client", "nexthop")
    assert_cache_answers(reader, "10.0.0.100")
    reader.run("box", "weir drain")
    probe = re.search(r'script "(.*)"', reader.block("global_defs"))[1]
    wait_until(lambda: reader["box"].run(*probe.split(), status=None).returncode == 0, "the probe")


def test_monitoring(reader):
    reader.type("box", "weir attach eth0")
    output = reader.run("box", "weir top", ("weir top  ", "weir top --count 1"), ("5s", "100ms"))
    assert "drops/s" in output and output.count('"drops_per_s"') == 12
    reader.save("prometheus.yml", reader.block("scrape_configs"))
    reader.type("client", "cp contrib/alerts.yml .; promtool check config prometheus.yml")


def test_rpc(reader):
    head, server, client = re.split(r"(?m)^/\* (?:The server|A client).*",
                                    reader.block("#include", (", 100)", f", {PATIENCE}000)")))
    build(reader, "rpc", f"""{head}
        #include <unistd.h>
        int main(int argc, char **argv) {{ if (argc > 1) {{ {server} pause(); }} {client} }}""")
    reader.type("server", "./rpc serve & echo $! >pid")
    wait_for_port(reader["server"], 7001)
    reader["box"].weir("attach", "eth0")
    reader.run("box", "service add")
    assert reader.type("client", "./rpc").startswith("5 bytes, made in")

    reader.type("server", "kill $(<pid)")
    wait_until(lambda: not reader["server"].run("ss", "-Hlun").stdout, "the server to end")
    reader.type("server", reader.block("weir-rocksdb").strip() + " >log &", TMPDIR=reader.folder)
    wait_until(lambda: "ready" in reader.type("server", "cat log || true"), "RocksDB")
    assert reader.type("client", "./rpc").startswith("1 bytes, made in")


def test_when_not(reader):
    assert "ring" in reader.run("box", "weir plan allreduce")
    for command in reader.block("weir plan").splitlines():
        plan = json.loads(reader.type("client", command + " --json"))
        score = {row["policy"]: row["score"] for row in plan["scores"]}
        assert score["jsq2"] <= score["auto"] < score["hash"]
