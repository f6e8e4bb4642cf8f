"""Looking at all of a box's state, and at its processes."""

import contextlib
import fcntl
import json
import os
import re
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


def snapshot(bed):
    """All that a command could have changed."""
    pins = bed.box.run("find", bed.bpffs, "-mindepth", 1, "-not", "-name", "*.debug").stdout
    links = re.sub(r"(?m)^\s+link/.*", "", bed.box.run("ip", "link").stdout)
    links = re.sub(r"<[A-Z_,-]*>|state \w+", "", links)
    status = json.loads(bed.weir("status", "--json", status=None).stdout)
    status.pop("packets", None)
    return sorted(pins.split()), links, bed.box.run("tc", "qdisc").stdout, status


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
    empty = {str(bed.pin_dir), f"{bed.bpffs}/xdp"}
    tc = "qdisc\n" + "".join(f"filter show dev {port} {side}\n" for port in bed.ports
                             for side in ("ingress", "egress"))
    return {"status": status, "pins": sorted(pin for pin in pins if pin not in empty),
            "xdp": re.findall(r"xdp\w* ", bed.box.run("ip", "link").stdout),
            "tc": re.findall(r"clsact \S+|weir_\w+", bed.box.run("tc", "-b", "-", text=tc).stdout),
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
