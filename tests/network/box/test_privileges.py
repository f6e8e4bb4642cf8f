"""What weir serve may still do. Every other test's controller runs as this one does."""

import os
import signal
from pathlib import Path

import pytest

from test_local import CPUS, ON_CPUS
from testbed import KEY, WEIR, read_line, wait_until

DAC_READ_SEARCH, NET_ADMIN, SYS_PTRACE, BPF = 1 << 2, 1 << 12, 1 << 19, 1 << 39

# Becomes nobody, and answers on each of two sockets with that socket's number.
SERVER = """
import os, select, socket, sys
sockets = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(2)]
for sock in sockets:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    sock.bind((sys.argv[1], 53))
os.setuid(65534)
print(flush=True)
while True:
    sock = select.select(sockets, [], [])[0][0]
    request, sender = sock.recvfrom(99)
    sock.sendto(request + bytes([sockets.index(sock)]), sender)
"""


def privileges(pid):
    """Those of each thread."""
    names = "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs"
    threads = [dict(line.split(":", 1) for line in status.read_text().splitlines())
               for status in Path(f"/proc/{pid}/task").glob("*/status")]
    return {tuple(int(thread[name], 16) for name in names) for thread in threads}


def only(capabilities):
    return {(0, capabilities, capabilities, capabilities, 0, 1)}


def agent_of(box):
    return int(box.run("pgrep", "-P", box.controller.pid, "weir-sockets").stdout)


def has_ended(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


@pytest.mark.guest
def test_the_controller_keeps_two_capabilities(bed):
    box = bed.port_per_host(2).attach().serve().add_job(2).box
    agent = agent_of(box)
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)
    assert privileges(agent) == only(SYS_PTRACE | DAC_READ_SEARCH)
    assert os.listdir(f"/proc/{agent}/fd") == ["0"]
    bed.allreduce(2, "i32:sum:9999")
    assert "cannot" not in box.log()
    box.controller.kill()
    wait_until(lambda: has_ended(agent), "the agent to end")


def test_a_reload_and_the_probes_thread_bring_none_back(bed, tmp_path):
    config = tmp_path / "weir.ini"
    config.write_text("[weir]\nversion = 1\n[interface port0]\n")
    box = bed.port_per_host(2).serve("--config", config, "--http", 8080).box
    with config.open("a") as file:
        file.write(f"[interface port1]\n[job job]\nranks = 2\nkey = {KEY}\n")
    box.controller.send_signal(signal.SIGHUP)
    wait_until(lambda: "2 changes" in box.log(), "the reload")
    bed.allreduce(2, "i32:sum:9999")
    assert len(os.listdir(f"/proc/{box.controller.pid}/task")) > 1
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)


def test_it_can_be_started_with_no_more(bed):
    box = bed.port_per_host(2).attach().add_job(2).box
    humble = "setpriv", "--bounding-set=-all,+bpf,+net_admin", WEIR
    box.controller = box.start(*humble, "serve")
    assert "ready" in read_line(box.controller)
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)
    bed.allreduce(2, "i32:sum:9999")
    bed.stop_controller()
    box.run(*humble, "job", "del", "job")
    assert box.run(*humble, "status").stdout.count("native") == 2
    for words in ["attach", "port0"], ["detach", "port0"], ["detach", "--all"]:
        assert "CAP_SYS_ADMIN" in box.run(*humble, *words, status=1).stderr


@pytest.mark.guest_wide
@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_another_users_restarted_server_is_taken_up(bed):
    def served_by():
        for number in range(8):
            sock.send(bytes([0, number]))
            yield sock.recv(99)[-1]

    def restart(server=None):
        if server:
            server.kill()
            server.wait()
        server = bed.box.start("/usr/bin/python3", "-c", SERVER, client.box_addr)
        read_line(server)
        return server

    client, = bed.port_per_host(1).attach().serve().hosts
    server, sock = restart(), client.udp()
    sock.connect((client.box_addr, 53))
    bed.weir("service", "add", "raw", "--listen", f"{client.box_addr}:53", "--protocol", "raw",
             "--type-at", "0:1", "--id-at", "1:1", "--policy", "pallas")
    bed.weir("backend", "add", "raw", f"{client.box_addr}:53{ON_CPUS}")
    server = restart(server)
    wait_until(lambda: set(served_by()) == {0, 1}, "the controller")

    os.kill(agent_of(bed.box), signal.SIGKILL)
    restart(server)
    wait_until(lambda: "weir-sockets does not answer" in bed.log(), "the controller's word")
    assert len(set(served_by())) == 1


def test_a_server_on_a_low_port_keeps_its_requests(bed):
    """The controller cannot tell by binding that port whether something has it."""
    client, = bed.port_per_host(1).attach().serve().hosts
    server, here = bed.box.udp(53), client.box_addr
    bed.weir("service", "add", "names", "--listen", f"{here}:53", "--protocol", "dns")
    for verb, address in [("del", "absent"), ("add", "present")]:
        bed.box.ip(f"addr {verb} {here}/24 dev port0")
        wait_until(lambda: bed.ask("service", "list")["services"][0]["address"] == address,
                   "the controller")
    client.udp().sendto(bytes(20), (here, 53))
    assert server.recv(99) == bytes(20)
