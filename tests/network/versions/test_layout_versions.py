"""The pinned maps against the stored description of their version, and against a stored state."""

import difflib
import itertools
import os
import re

import pytest

import maps
from boxes import occupied, picture, steady
from fixtures import FIXTURES, RECORDING, load, store
from layouts import LAYOUT, STORED, Layout, Types, holds, plant
from services import Raw
from testbed import KEY, wait_until

# Their fields that an operator sets; of a job, only those before its owner. None: all.
KEPT = {"weir_tenant": None, "weir_job": "owner", "weir_job_key": None, "weir_service": None,
        "weir_plan": "count", "weir_group": None, "weir_queue": None, "weir_port": None}


@pytest.mark.smoke
def test_the_maps_are_as_their_version_says(bed):
    path, now = FIXTURES / f"layout-{LAYOUT}/maps.txt", Types().describe()
    if RECORDING:
        store(path, now)
    changes = "".join(difflib.unified_diff(load(path).splitlines(True), now.splitlines(True)))
    assert not changes, f"this needs a new WEIR_LAYOUT_VERSION:\n{changes}"
    assert sorted(os.listdir(bed.port_per_host(1).attach().pin_dir / "maps")) == \
        sorted(re.findall(r"(?m)^map (\w+)", now))


@pytest.mark.parametrize("version", range(1, LAYOUT))
def test_no_stored_field_has_lost_its_name_or_shrunk(version):
    then, now = Layout.of_version(version), Layout(Types().describe())
    for kind, end in KEPT.items():
        for name in itertools.takewhile(lambda name: name != end, then.fields[kind]):
            assert name in now.fields[kind], f"a migration would lose {kind}.{name}"
            (_, old, old_count), (_, new, count) = then.fields[kind][name], now.fields[kind][name]
            assert now.sizes[new] >= then.sizes[old] and count >= old_count, f"{kind}.{name}"


def wire(bed):
    """With the same MAC addresses each time."""
    for number, host in enumerate(bed.port_per_host(2).hosts):
        bed.box.ip(f"link set port{number} address 02:00:00:00:01:0{number}")
        host.ip(f"link set eth0 address 02:00:00:00:02:0{number}")
    return bed


def configure(bed):
    server, client = bed.hosts
    raw = Raw(bed, server, client, queues=3)
    for line in ["job add late --ranks 4 --quorum 3 --deadline 20ms --slots 64 --lease 5s --key k",
                 f"group add raw few --types 1 --queues {server.addr}:6001",
                 f"backend drain raw {server.addr}:6002",
                 f"service add rpc --listen {client.box_addr}:7 --protocol weir --policy jsq2"]:
        bed.weir(*line.split())
    bed.weir("tenant", "add", "team", "--ranks", 2, "--key", KEY)
    bed.add_job(2).serve().allreduce(2, "i32:sum:9")
    wait_until(lambda: not occupied(bed)["members"], "the job to end")
    bed.stop_controller()
    raw.echo()


def pack(value):
    """The stretches that are not zeros, by offset."""
    return " ".join(f"{found.start()}:{found[0].hex()}"
                    for found in re.finditer(rb"[^\0](\0{0,7}[^\0])*", value))


def unpack(text, size):
    value = bytearray(size)
    for offset, digits in (word.split(":") for word in text.split()):
        value[int(offset):int(offset) + len(digits) // 2] = bytes.fromhex(digits)
    return bytes(value)


def dump_state(pin_dir):
    state = {}
    for name in STORED:
        with maps.pinned(pin_dir / "maps" / name) as one:
            state[name] = {key.hex(): pack(value) for key, value in one.entries().items()}
    return state


def plant_stored(bed, version, state, **settings):
    layout = Layout.of_version(version)
    plant(bed, version, {
        name: {bytes.fromhex(key): unpack(value, layout.sizes[layout.maps[name][2]])
               for key, value in state[name].items()} for name in STORED}, **settings)
    return bed


def listings(bed):
    return steady({key: value for noun in ("tenant", "job", "service", "backend", "group")
                   for key, value in bed.ask(noun, "list").items()})


@pytest.mark.parametrize("version", range(1, LAYOUT + 1))
def test_a_stored_state_is_opened_whole(make_bed, version):
    path = FIXTURES / f"layout-{version}/state.json"
    if RECORDING and version == LAYOUT:
        configure(old := wire(make_bed()).attach())
        store(path, {"listings": listings(old), "maps": dump_state(old.pin_dir)})
    bed, stored = wire(make_bed()), load(path)
    # Today's fixture is for later builds. It is marked as older, so that it is read as they will.
    plant_stored(bed, version, stored["maps"], layout_version=min(version, LAYOUT - 1))
    bed.weir("attach", "port0")
    assert holds(listings(bed), stored["listings"]), listings(bed)

    server, client = bed.hosts
    queues, sock = [server.udp(port) for port in (6000, 6001)], client.connect(Raw.PORT)
    for kind, queue in enumerate(queues):
        sock.send(bytes([kind]) + b"1234")
        queue.sendto(*queue.recvfrom(99))
        assert sock.recv(99) == bytes([kind]) + b"1234"
    bed.serve().allreduce(2, "i32:sum:9999")
    bed.allreduce(2, "i32:sum:9999", WEIR_JOB="team/new")
    for line in ["service del raw", "service del rpc", "job del job", "job del late",
                 "tenant del team"]:
        bed.weir(*line.split())
    assert os.listdir(bed.pin_dir / "inner") == ["weir_egress_0"]


def test_a_newer_layout_is_refused_by_name_and_left_alone(bed):
    def write_version(number):
        with maps.pinned(bed.pin_dir / "maps/weir_config") as config:
            config.set(maps.index(0), maps.index(number) + config.get(maps.index(0))[4:])

    known = LAYOUT
    before = picture(bed.port_per_host(1).attach().add_job(1))
    write_version(known + 1)
    for line in ["status", "serve", "attach port0", "detach port0", "detach --all", "job del job"]:
        assert f"layout version {known + 1}, and this weir knows version {known}" in \
            bed.refusal(*line.split())
    write_version(known)
    assert picture(bed) == before
