"""What weir serve may still do. Every other test's controller runs as this one does."""

import os
import signal

import pytest

from boxes import (BPF, DAC_READ_SEARCH, HUMBLE_WEIR, NET_ADMIN, SYS_PTRACE, has_ended, only,
                   privileges)
from services import ON_CPUS, add_service, needs_two_cpus
from testbed import KEY, read_line, wait_until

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


def helper_of(box):
    return int(box.run("pgrep", "-P", box.controller.pid, "weir-sockets").stdout)


@pytest.mark.smoke
@pytest.mark.guest
def test_the_controller_keeps_two_capabilities(bed):
    box = bed.port_per_host(2).attach().serve().add_job(2).box
    helper = helper_of(box)
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)
    assert privileges(helper) == only(SYS_PTRACE | DAC_READ_SEARCH)
    assert os.listdir(f"/proc/{helper}/fd") == ["0"]
    bed.allreduce(2, "i32:sum:9999")
    assert "cannot" not in box.log()
    box.controller.kill()
    wait_until(lambda: has_ended(helper), "the socket helper to end")


def test_a_reload_and_the_probes_thread_bring_none_back(bed, tmp_path):
    config = tmp_path / "weir.ini"
    config.write_text("[weir]\nversion = 1\n[interface port0]\n")
    box = bed.port_per_host(2).serve("--config", config, "--http", 8080).box
    with config.open("a") as file:
        file.write(f"[interface port1]\n[job job]\nranks = 2\nkey = {KEY}\n")
    box.controller.send_signal(signal.SIGHUP)
    box.wait_for_log("2 changes")
    bed.allreduce(2, "i32:sum:9999")
    assert len(os.listdir(f"/proc/{box.controller.pid}/task")) > 1
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)


def test_it_can_be_started_with_no_more(bed):
    box = bed.port_per_host(2).attach().add_job(2).box
    box.controller = box.start(*HUMBLE_WEIR, "serve")
    assert "ready" in read_line(box.controller)
    assert privileges(box.controller.pid) == only(BPF | NET_ADMIN)
    bed.allreduce(2, "i32:sum:9999")
    bed.stop_controller()
    box.run(*HUMBLE_WEIR, "job", "del", "job")
    assert box.run(*HUMBLE_WEIR, "status").stdout.count("batched") == 2
    for words in ["attach", "port0"], ["detach", "port0"], ["detach", "--all"]:
        assert "CAP_SYS_ADMIN" in box.run(*HUMBLE_WEIR, *words, status=1).stderr


@pytest.mark.guest_wide
@needs_two_cpus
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
    server, sock = restart(), client.connect(53)
    add_service(bed, "raw", "raw", f"{client.box_addr}:53", f"{client.box_addr}:53{ON_CPUS}",
                "--type-at", "0:1", "--id-at", "1:1", "--policy", "pallas")
    server = restart(server)
    wait_until(lambda: set(served_by()) == {0, 1}, "the controller")

    os.kill(helper_of(bed.box), signal.SIGKILL)
    restart(server)
    bed.box.wait_for_log("weir-sockets does not answer")
    assert len(set(served_by())) == 1


def test_a_server_on_a_low_port_keeps_its_requests(bed):
    """The controller cannot tell by binding that port whether something has it."""
    client, = bed.port_per_host(1).attach().serve().hosts
    server, here = bed.box.udp(53), client.box_addr
    bed.weir("service", "add", "names", "--listen", f"{here}:53", "--protocol", "dns")
    for verb, address in [("del", "absent"), ("add", "present")]:
        bed.box.ip(f"addr {verb} {here}/24 dev port0")
        wait_until(lambda: bed.list("service")[0]["address"] == address, "the controller")
    client.udp().sendto(bytes(20), (here, 53))
    assert server.recv(99) == bytes(20)
