"""The pinned maps against the stored description of their version, and against a stored state."""

import difflib
import itertools
import json
import os
import re
import subprocess

import pytest

import maps
from fixtures import FIXTURES, RECORDING, current, load, store
from layouts import Layout, plant
from services import Client, Raw
from test_kills import occupied, picture, steady
from testbed import BUILD, KEY, wait_until

LAYOUT = current("state_layout")
# The maps that hold what an operator has set up, as in user/control/migrate/stored.c.
STORED = ["weir_tenants", "weir_tenant_key", "weir_jobs", "weir_job_keys", "weir_services",
          "weir_plans", "weir_queues", "weir_locals"]
# Their fields that an operator sets; of a job, only those before its owner. None: all.
KEPT = {"weir_tenant": None, "weir_job": "owner", "weir_job_key": None, "weir_service": None,
        "weir_plan": "count", "weir_group": None, "weir_queue": None, "weir_port": None}


class Types:
    """The programs' BTF, as text that changes whenever a map's shape does."""

    def __init__(self):
        dump = subprocess.check_output(["bpftool", "-j", "btf", "dump", "file",
                                        BUILD / "generated/weir.o"])
        self.types = {one["id"]: one for one in json.loads(dump)["types"]}
        self.named = {}

    def resolve(self, number):
        one = self.types[number]
        is_alias = one["kind"] in ("TYPEDEF", "CONST", "VOLATILE")
        return self.resolve(one["type_id"]) if is_alias else one

    def text(self, number):
        one = self.resolve(number)
        if one["kind"] == "INT":
            return f"{'s' if one['encoding'] == 'SIGNED' else 'u'}{one['nr_bits']}"
        if one["kind"] == "ARRAY":
            return f"{self.text(one['type_id'])}[{one['nr_elems']}]"
        lines = [f"{value['name']} = {value['val']}" for value in one.get("values", [])]
        lines += [f"{member['bits_offset'] / 8:g} {member['name']}: {self.text(member['type_id'])}"
                  for member in one.get("members", [])]
        if one["name"] == "(anon)":
            return "{" + "; ".join(lines) + "}"
        self.named[one["name"]] = [f"{one['kind'].lower()} {one['name']}, of {one['size']} bytes",
                                   *("\t" + line for line in lines)]
        return one["name"]

    def map_text(self, number):
        """libbpf's macros make each attribute a pointer: to a type, or to an array that long."""
        words = []
        for member in self.resolve(number)["members"]:
            name, pointer = member["name"], self.resolve(member["type_id"])
            target = self.resolve(pointer["type_id"])
            if name == "values":
                words.append(f"of ({self.map_text(target['type_id'])})")
            else:
                words.append(f"{name} " + (self.text(target["id"]) if name in ("key", "value")
                                           else str(target["nr_elems"])))
        return ", ".join(words)

    def describe(self):
        section, = (one for one in self.types.values() if one["name"] == ".maps")
        variables = [self.types[one["type_id"]] for one in section["vars"]]
        lines = sorted(f"map {one['name']}: {self.map_text(one['type_id'])}" for one in variables)
        return "\n".join(lines + sum((self.named[name] for name in sorted(self.named)), [])) + "\n"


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


def holds(now, then):
    """Later builds may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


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
    queues, sock = [server.udp(port) for port in (6000, 6001)], Client(client, Raw.PORT).sock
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
