"""scripts/testbed, and weir-mix on it."""

import json
import re
import signal

import pytest

from shell import PATIENCE, SCRIPTS, read_until

TESTBED = SCRIPTS / "testbed"


@pytest.mark.parametrize("wiring, ports", [("bridge", 1), ("ports", 4)])
def test_up_run_down(shell, wiring, ports):
    links = shell.run("ip", "-brief", "link").stdout
    hints = shell.testbed("up", "--workers", "2", "--wiring", wiring, "--rate", "1gbit",
                          "--mtu", "3000").stdout
    assert shell.run("ip", "-brief", "link").stdout == links
    assert "worker1" in shell.testbed("status").stdout
    status = json.loads(shell.testbed("run", "box", "weir", "status", "--json").stdout)
    assert [port["mtu"] for port in status["interfaces"]] == [3000] * ports

    out = shell.testbed("run", "workers", "sh", "-c",
                        "echo $RANK/$WORLD_SIZE; tc qdisc; ip route").stdout
    assert "worker0: 0/2" in out and "worker1: 1/2" in out
    assert out.count("rate 1Gbit") == 2 and "default" not in out
    shell.testbed("run", "workers", "weir", "bench", "allreduce", "-e", "64K", "-n", "1")

    mix = re.search(r"run (client weir-mix \S+)", hints)[1].split()
    out = shell.testbed("run", *mix, "--rate", "100", "--duration", "1s").stdout
    rows = [line.split() for line in out.splitlines()[1:]]
    assert [row[0] for row in rows] == ["cheap", "costly"] and all(int(row[3]) for row in rows)

    shell.testbed("run", "client", "sh", "-c", "exit 42", status=42)
    shell.testbed("run", "client", "no-such-command", status=127)
    assert "cannot run absent on worker0" in shell.testbed("run", "workers", "absent",
                                                           status=1).stderr
    assert shell.testbed("shell", "worker1", text="echo $RANK\n").stdout == "1\n"
    shell.testbed("down")
    shell.assert_nothing_left()


def added_bytes(shell, box):
    jobs = json.loads(shell.testbed("run", box, "weir", "job", "list", "--json").stdout)["jobs"]
    return jobs[0]["bytes"]


@pytest.mark.parametrize("wiring, stripes", [("bridge", 2), ("ports", 1)])
def test_several_boxes_and_ranks(shell, wiring, stripes):
    shell.testbed("up", "--workers", "2", "--procs", "2", "--boxes", "2", "--wiring", wiring,
                  "--trunk", "1gbit")
    out = shell.testbed("run", "workers", "sh", "-c", "echo $RANK/$WORLD_SIZE $WEIR_ADDR").stdout
    lines = sorted(line.split() for line in out.splitlines())
    assert {label: rank for label, rank, _ in lines} == {
        "worker0:": "0/4", "worker0.1:": "1/4", "worker1:": "2/4", "worker1.1:": "3/4"}
    assert all(len(addresses.split(",")) == stripes for *_, addresses in lines)
    assert shell.testbed("run", "switch", "tc", "qdisc").stdout.count("rate 1Gbit") == 2

    bench = "run", "workers", "weir", "bench", "allreduce", "-b", "1M", "-e", "1M", "-n", "1"
    shell.testbed(*bench)
    dense = added_bytes(shell, "box1")
    shell.testbed(*bench, "--density", "5", "--grain", "1024")
    assert 0 < added_bytes(shell, "box1") - dense < dense / 2
    shell.testbed("down")
    shell.assert_nothing_left()


def test_links_are_shaped_both_ways_where_hosts_add(shell):
    shell.testbed("up", "--workers", "2", "--form", "both", "--rate", "1gbit", "--trunk", "2gbit")
    out = shell.testbed("run", "worker1", "sh", "-c", "echo $MASTER_ADDR $WEIR_ADDR; tc qdisc")
    assert out.stdout.startswith("198.18.0.1 198.18.0.254\n") and "tbf" not in out.stdout
    shell.testbed("run", "workers", "weir", "bench", "allreduce", "-b", "1M", "-e", "1M", "-n", "1")
    queues = json.loads(shell.testbed("run", "switch", "tc", "-s", "-j", "qdisc").stdout)
    assert {queue["dev"] for queue in queues if queue["kind"] == "tbf" and queue["bytes"] > 1e6} \
        == {host + way for host in ("worker0", "worker1", "box") for way in ("", "-in")}


def test_mpirun(shell):
    shell.testbed("up", "--workers", "2", "--procs", "2", "--wiring", "ports")
    out = shell.run(SCRIPTS / "testbed-mpirun", "--weir", "off", "sh", "-c",
                    "echo $OMPI_COMM_WORLD_RANK $WEIR_ADDR $RANK").stdout
    assert sorted(out.splitlines()) == [f"{rank} 198.18.{1 + rank // 2}.254" for rank in range(4)]


def test_a_failed_rank_ends_the_others(shell):
    shell.testbed("up", "--workers", "2")
    result = shell.testbed("run", "workers", "sh", "-c", "printf unended; [ $RANK = 0 ] || exit 3; "
                           "echo; trap '' TERM; sleep 1000", status=1)
    assert sorted(result.stdout.splitlines()) == ["worker0: unended", "worker1: unended"]
    assert "sh failed on worker1, with status 3" in result.stderr
    assert "sleep" not in shell.processes().values()


def test_testbeds_keep_apart(shell):
    other = f"{shell.name}-2"
    shell.testbeds.append(other)
    shell.testbed("up", "--workers", "1")
    shell.testbed("up", "--workers", "1", "--name", other)
    assert "up already" in shell.testbed("up", status=1).stderr
    assert "no host 'worker1'" in shell.testbed("run", "worker1", "true", status=2).stderr
    assert "inside" in shell.testbed("run", "box", TESTBED, "down", status=1).stderr

    outside = shell.start("sleep", "1000")
    stubborn = shell.start(TESTBED, "run", "--name", other, "client", "sh", "-c",
                           "trap '' TERM; echo ready; exec sleep 1000")
    read_until(stubborn.stdout.fileno(), "ready")
    shell.testbed("down", "--name", other)
    assert stubborn.wait(timeout=PATIENCE) == -signal.SIGKILL and outside.poll() is None
    assert "controller: running" in shell.testbed("run", "box", "weir", "status").stdout


def test_failed_up(shell):
    shell.stand_in("memcached", "echo out of order; exit 1")
    assert "out of order" in shell.testbed("up", status=1).stderr
    shell.assert_nothing_left()


def test_interrupted_up(shell):
    # Ctrl-C, at the moment when the first hosts exist and the rest do not.
    shell.stand_in("ethtool", "kill -INT 0")
    shell.testbed("up", status=128 + signal.SIGINT)
    shell.assert_nothing_left()


@pytest.mark.parametrize("words", [
    [], ["sideways"], ["up", "--workers", "65"], ["up", "--wiring", "ring"], ["up", "--rate", "5"],
    ["up", "--mtu"], ["up", "--name", "a/b"], ["up", "extra"], ["down", "--workers", "2"],
    ["run", "box"], ["up", "--procs", "0"], ["up", "--boxes", "9"], ["up", "--trunk", "fast"],
    ["up", "--wiring", "ports", "--boxes", "5"], ["up", "--wiring", "ports", "--trunk", "1gbit"],
    ["up", "--form", "ring"], ["up", "--form", "hosts", "--wiring", "ports"],
], ids=" ".join)
def test_bad_usage(shell, words):
    assert "--help" in shell.testbed(*words, status=2).stderr
    shell.assert_nothing_left()


@pytest.mark.parametrize("option, complaint", [
    ("--bogus", "unknown option '--bogus'"), ("-x", "unknown option '-x'"),
    ("--workers", "--workers needs a value")])
def test_a_bad_option_is_named(shell, option, complaint):
    assert complaint in shell.testbed("up", option, status=2).stderr


# Answers on a client host's own loopback: it stores nothing, and every get has the wrong value.
WRONG_SERVER = r"""
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 7000))
print("ready", flush=True)
while True:
    request, client = server.recvfrom(2000)
    verb, key = request[8:].split()[:2]
    wrong = b"VALUE %s 0 64\r\n%s\r\nEND\r\n" % (key, b"x" * 64)
    server.sendto(request[:8] + (b"STORED\r\n" if verb == b"set" else wrong), client)
"""


def test_mix_checks_its_target(shell):
    shell.testbed("up", "--workers", "1")
    mix = "run", "client", "weir-mix"
    assert "ADDR:PORT" in shell.testbed(*mix, status=2).stderr
    assert "nothing listens" in shell.testbed(*mix, "127.0.0.1:7000", status=1).stderr
    server = shell.start(TESTBED, "run", "client", "/usr/bin/python3", "-c", WRONG_SERVER)
    read_until(server.stdout.fileno(), "ready")
    assert "other than its values" in shell.testbed(*mix, "127.0.0.1:7000", status=1).stderr
