"""The box's own sockets, when Linux may give them any port."""

import contextlib
import errno
from pathlib import Path

import pytest

from kills import find_steps, kill_at
from services import Raw
from testbed import WEIR, read_line, wait_until

LIST = "ipv4/ip_local_reserved_ports"
WEIRS = "5000,61440-61503"


def reserved(bed):
    with bed.box.entered(), open(Path("/proc/sys/net", LIST), "rb", buffering=0) as setting:
        return setting.read(1 << 18).decode().strip()


def expect_lookups_answered(bed, raw, ports):
    """Takes every port that Linux will give of those, and asks a server from each."""
    bed.box.sysctl("ipv4/ip_local_port_range", f"{ports[0]} {ports[-1]}")
    with contextlib.ExitStack() as bed_stack:
        lasting, bed.stack, asked = bed.stack, bed_stack, 0
        try:
            for asked in range(len(ports) + 1):
                sock = bed.box.udp()
                sock.sendto(b"\0lookup", (bed.hosts[0].addr, raw.ports[0]))
                raw.queues[0].sendto(*raw.queues[0].recvfrom(99))
                assert sock.recv(99) == b"\0lookup"
        except OSError as error:
            assert error.errno == errno.EADDRINUSE, error
        finally:
            bed.stack = lasting
    return asked


@pytest.mark.parametrize("ipv6", [False, True])
def test_the_box_gets_all_its_own_replies(make_bed, ipv6):
    bed = make_bed(ipv6=ipv6).port_per_host(2).attach()
    raw = Raw(bed, *bed.hosts)
    # A second service listens where the server's replies to the box arrive.
    bed.weir("service", "add", "near", "--listen", bed.endpoint(bed.hosts[0].box_addr, 61435),
             "--protocol", "dns")
    assert expect_lookups_answered(bed, raw, range(61430, 61578)) == 9 + 10
    raw.echo()


def test_the_administrators_ports_stay_theirs(bed):
    # It is longer than the page that the kernel takes at a time.
    many = ",".join(map(str, range(10000, 12000, 2)))
    bed.port_per_host(2).attach().box.run("sh", "-c", f"echo 22,61450 >/proc/sys/net/{LIST}")
    Raw(bed, *bed.hosts)
    assert reserved(bed) == f"22,{WEIRS}"
    bed.weir("service", "del", "raw")
    assert reserved(bed) == "22,61450"

    Raw(bed, *bed.hosts)
    bed.box.sysctl(LIST, f"5000,{many}")
    bed.serve()
    assert reserved(bed) == f"5000,9347,{many},61440-61503"
    bed.box.sysctl(LIST, "5000")
    wait_until(lambda: reserved(bed) == "5000,9347,61440-61503", "the controller to add them")
    bed.weir("detach", "--all")
    assert reserved(bed) == "5000"


def test_a_kill_leaves_no_port_reserved_or_exposed(bed):
    bed.port_per_host(1).attach().box.sysctl(LIST, "22")
    add = [WEIR, "service", "add", "raw", "--listen", "198.18.1.254:5000", "--protocol", "dns"]
    delete = [WEIR, "service", "del", "raw"]
    adding, deleting = find_steps(bed, add), find_steps(bed, delete)
    for command, steps in (add, adding[-5:]), (delete, deleting[:6]):
        for step in [*steps, ("write", 1, "the list")]:
            bed.box.run(*(delete if command is add else add), status=None)
            kill_at(bed, command, step)
            exists = bed.list("service")
            assert reserved(bed) == (f"22,{WEIRS}" if exists else "22"), step
    bed.weir("detach", "--all")
    assert reserved(bed) == "22"


def test_a_controller_holds_the_ports_where_the_setting_is_read_only(bed):
    def confined(*words):
        return ("unshare", "--mount", "sh", "-c",
                'mount -o bind,ro /proc/sys /proc/sys && exec "$@"', "-", WEIR, *words)

    bed.port_per_host(2).attach().box.sysctl("ipv4/ip_local_port_range", "1024 65535")
    bed.box.weir = lambda *words, status=0: bed.box.run(*confined(*words), status=status)
    raw = Raw(bed, *bed.hosts)
    assert "ready" in read_line(bed.box.start(*confined("serve")))
    assert reserved(bed) == ""
    assert expect_lookups_answered(bed, raw, range(61430, 61514)) == 20
    raw.echo()
