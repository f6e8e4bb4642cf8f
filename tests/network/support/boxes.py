"""Looking at all of a box's state, and at its processes."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import socket
import subprocess
from pathlib import Path

import maps
from testbed import BUILD, PATIENCE, WEIR, wait_until

DAC_READ_SEARCH, NET_ADMIN, SYS_PTRACE, BPF = 1 << 2, 1 << 12, 1 << 19, 1 << 39
HUMBLE_WEIR = "setpriv", "--bounding-set=-all,+bpf,+net_admin", WEIR
# Maps in which whatever is left behind would be a leak. Others are cleared when they are reused.
OWNED = ["listeners", "udp_ports", "ports", "egress", "twins", "jobs", "job_keys", "members",
         "uplinks", "fanouts", "services", "queues", "queue_ids", "requests", "locals", "sockets",
         "tenants", "tenant_key", "placements"]
VOLATILE = {"prog_id", "packets", "drops", "requests", "reply_packets", "health", "round_trip_us",
            "calls", "bytes", "results", "retries", "waiting_for", "depth"}
TCX = {"ingress": 46, "egress": 47}


def tcx_ids(ifindex, side):
    """Of the programs at that hook, in running order. None if the kernel has no tcx."""
    ids, count = (ctypes.c_uint32 * 64)(), ctypes.c_uint32(64)
    failed = maps.libbpf.bpf_prog_query(ifindex, TCX[side], 0, None, ids, ctypes.byref(count))
    return None if failed else ids[:count.value]


def has_tcx():
    return tcx_ids(1, "ingress") is not None


def program_name(number):
    info, name_at = ctypes.create_string_buffer(80), 64
    fd = maps.libbpf.bpf_prog_get_fd_by_id(number)
    if fd < 0:
        return "gone"
    maps.libbpf.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(ctypes.c_uint32(len(info))))
    os.close(fd)
    return info.raw[name_at:].rstrip(b"\0").decode()


def tc_program_ids(host, device, side="ingress"):
    """In running order: those on tcx, which Debian's tc omits, then clsact's."""
    with host.entered():
        ids = tcx_ids(socket.if_nametoindex(device), side) or []
    filters = host.run("tc", "filter", "show", "dev", device, side).stdout
    return [*ids, *map(int, re.findall(r"handle .* id (\d+)", filters))]


def tc_programs(host, device, side="ingress"):
    return [*map(program_name, tc_program_ids(host, device, side))]


def take_filters_off(box, port):
    """As another tool might."""
    if not has_tcx():
        box.run("tc", "qdisc", "del", "dev", port, "clsact")
    with box.entered():
        links = list(box.pin_dir.glob(f"links/*_{socket.if_nametoindex(port)}"))
    for link in links:
        box.run("bpftool", "link", "detach", "pinned", link)


def weir(*words, status=0):
    """Runs a command that needs no box. Its output must be UTF-8, and no newline is translated."""
    done = subprocess.run([WEIR, *map(str, words)], capture_output=True, timeout=PATIENCE)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    return done


@contextlib.contextmanager
def locked(folder):
    """Holds the lock of a folder of pins, as a command does while it changes the state."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def on_tcx(host):
    """The programs on all of a host's tcx hooks. Weir's own order among them does not matter."""
    with host.entered():
        return sorted((name, side, program_name(number)) for index, name in socket.if_nameindex()
                      for side in TCX for number in tcx_ids(index, side) or [])


def has_no_filters(host):
    return not on_tcx(host) and "clsact" not in host.run("tc", "qdisc").stdout


def snapshot(bed):
    """All that a command could have changed."""
    pins = bed.box.run("find", bed.bpffs, "-mindepth", 1, "-not", "-name", "*.debug").stdout
    links = re.sub(r"(?m)^\s+link/.*", "", bed.box.run("ip", "link").stdout)
    links = re.sub(r"<[A-Z_,-]*>|state \w+", "", links)
    status = json.loads(bed.weir("status", "--json", status=None).stdout)
    status.pop("packets", None)
    return sorted(pins.split()), links, bed.box.run("tc", "qdisc").stdout, on_tcx(bed.box), status


def steady(value, key=None):
    """Some JSON of weir's, less what traffic or an upgrade changes."""
    if isinstance(value, list):
        return [steady(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: steady(item, name) for name, item in value.items()
            if name not in VOLATILE and (name != "types" or key == "groups")}


def occupied(bed):
    """Which entries of which maps are in use."""
    found = {}
    for name in OWNED:
        with maps.pinned(bed.pin_dir / "maps" / f"weir_{name}") as one:
            found[name] = sorted(one.entries())
    for pin in (bed.pin_dir / "inner").glob("weir_[ec][gp]*"):
        with maps.pinned(pin) as one:
            found[pin.name] = sorted(one.entries())
    return found


def picture(bed):
    """What status says, and then all that is really there."""
    status = steady(json.loads(bed.weir("status", "--json", status=None).stdout))
    pins = [re.sub(r"(dispatch-\d+)-\d+", r"\1", os.path.join(folder, name))
            for folder, folders, files in os.walk(bed.bpffs) for name in files + folders]
    empty = {str(bed.pin_dir), f"{bed.bpffs}/xdp", f"{bed.pin_dir}/links"}
    tc = "qdisc\n" + "".join(f"filter show dev {port} {side}\n" for port in bed.ports
                             for side in ("ingress", "egress"))
    return {"status": status, "pins": sorted(pin for pin in pins if pin not in empty),
            "xdp": re.findall(r"xdp\w* ", bed.box.run("ip", "link").stdout),
            "tc": re.findall(r"clsact \S+|weir_\w+", bed.box.run("tc", "-b", "-", text=tc).stdout),
            "tcx": on_tcx(bed.box),
            "maps": occupied(bed) if "error" not in status else None}


def programs_in_use(bed, pin="weir_counters"):
    """The ids of all that use the state, wherever they hang."""
    def show(*words):
        return json.loads(bed.box.run("bpftool", "-j", *words).stdout)

    used = show("map", "show", "pinned", bed.pin_dir / "maps" / pin)["id"]
    return {program["id"] for program in show("prog", "show")
            if used in program.get("map_ids", [])}


def expect_all_replaced(bed, before):
    wait_until(lambda: not programs_in_use(bed) & before, "the old programs to go")


def load_other(bed, priority):
    """Puts another XDP program on port0, under the dispatcher."""
    bed.box.run("xdp-loader", "load", "--prio", priority, "port0",
                BUILD / "tests/tools/counter.bpf.o")


def privileges(pid):
    """Those of each thread."""
    names = "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb", "NoNewPrivs"
    threads = [dict(line.split(":", 1) for line in status.read_text().splitlines())
               for status in Path(f"/proc/{pid}/task").glob("*/status")]
    return {tuple(int(thread[name], 16) for name in names) for thread in threads}


def only(capabilities):
    """What privileges() gives for a process that has those, and can gain no others."""
    return {(0, capabilities, capabilities, capabilities, 0, 1)}


def has_ended(pid):
    try:
        return "zombie" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
