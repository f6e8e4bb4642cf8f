"""Pinning a state as an earlier build did, from the description of its maps in tests/fixtures."""

import json
import re
import socket
import struct
import subprocess
import tempfile

import maps
from fixtures import FIXTURES, current, load
from testbed import BUILD

LAYOUT = current("state_layout")
# The maps that hold what an operator has set up, as in user/control/migrate/stored.c.
STORED = ["weir_tenants", "weir_tenant_key", "weir_jobs", "weir_job_keys", "weir_services",
          "weir_plans", "weir_queues", "weir_locals"]
SO_NETNS_COOKIE = 71
FIELD = re.compile(r"\t(\d+) (\w+): (\w+)(?:\[(\d+)\])?")
# It stands in for the earlier XDP program, which is known by its name and by the map that it uses.
PROGRAM = """
SEC("xdp") int weir_xdp(struct xdp_md *ctx)
{
    u32 first = 0;

    return bpf_map_lookup_elem(&weir_config, &first) ? XDP_PASS : XDP_DROP;
}
"""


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


class Layout:
    """The types in a maps.txt, and the maps that are arrays or hashes of them."""

    def __init__(self, text):
        self.sizes = {f"{sign}{bits}": bits // 8 for sign in "su" for bits in (8, 16, 32, 64)}
        self.fields, self.enums = {}, {}
        for kind, name, size, body in re.findall(r"(?m)^(\w+) (\w+), of (\d+) bytes\n((?:\t.*\n)*)",
                                                 text):
            self.sizes[name] = int(size)
            if kind == "enum":
                self.enums[name] = body.replace("\n", ",")
            else:
                self.fields[name] = {field: (int(offset), of, int(count or 0))
                                     for offset, field, of, count in FIELD.findall(body)}
        self.maps = {name: rest for name, *rest in re.findall(
            r"(?m)^map (\w+): type ([12]), .*?key (\w+), value (\w+), max_entries (\d+)", text)}

    @classmethod
    def of_version(cls, version):
        return cls(load(FIXTURES / f"layout-{version}/maps.txt"))

    def decode(self, kind, data, count=0):
        size = self.sizes[kind]
        if count:
            return [self.decode(kind, data[i * size:(i + 1) * size]) for i in range(count)]
        if kind not in self.fields:
            return int.from_bytes(data[:size], "little")
        return {name: self.decode(of, data[offset:], length)
                for name, (offset, of, length) in self.fields[kind].items()}

    def encode(self, kind, value):
        """Leaves out the fields that this layout lacks."""
        if isinstance(value, list):
            return b"".join(self.encode(kind, item) for item in value)
        if isinstance(value, int):
            return (value % 256 ** self.sizes[kind]).to_bytes(self.sizes[kind], "little")
        data = bytearray(self.sizes[kind])
        for name, (offset, of, count) in self.fields[kind].items():
            part = self.encode(of, value[name]) if name in value else b""
            part = part[:self.sizes[of] * (count or 1)]
            data[offset:offset + len(part)] = part
        return bytes(data)

    def declare(self, kind, lines):
        if kind in lines:
            return kind
        if kind in self.enums:
            text = f"enum {{ {self.enums[kind]} }}"
        elif kind in self.fields:
            members = "".join(f"{self.declare(of, lines)} {name}{f'[{count}]' if count else ''}; "
                              for name, (_, of, count) in self.fields[kind].items())
            text = f"struct {{ {members}}}"
        else:
            text = f"__{kind}"
        checks = "".join(f"_Static_assert(__builtin_offsetof({kind}, {name}) == {field[0]});"
                         for name, field in self.fields.get(kind, {}).items())
        lines[kind] = f"typedef {text} {kind}; {checks}"
        return kind

    def source(self, names):
        lines = {"": "#include <linux/bpf.h>\n#include <bpf/bpf_helpers.h>"}
        for name in names:
            kind, key, value, entries = self.maps[name]
            self.declare(key, lines), self.declare(value, lines)
            # A map may have its value's name, and a typedef may not.
            lines[f"map {name}"] = (
                f"struct {{ __uint(type, {kind}); __type(key, {key}); __type(value, {value}); "
                f"__uint(max_entries, {entries}); }} MAP_{name} SEC(\".maps\");")
        text = re.sub(r"\bweir_\w+", r"\g<0>_t", "\n".join(lines.values()))
        return text.replace("MAP_weir_", "weir_") + PROGRAM


def plant(bed, version, contents, generic=False, **settings):
    """contents has each map's entries, as bytes. The ports get a program that passes all."""
    layout, box = Layout.of_version(version), bed.box
    with box.entered(), socket.socket() as sock:
        cookie, = struct.unpack("Q", sock.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8))
        ports = {maps.index(socket.if_nametoindex(port)): {"name": list(port.encode())}
                 for port in box.ports}
    config = {"layout_version": version, "netns_cookie": cookie, "build": 1, **settings}
    contents = {**contents, "weir_config": {maps.index(0): layout.encode("weir_config", config)},
                "weir_ports": {key: layout.encode("weir_port", ports[key]) for key in ports}}
    if "weir_reserved" in layout.maps:
        contents["weir_reserved"] = {}
    for folder in "maps", "progs", "inner":
        (box.pin_dir / folder).mkdir(parents=True)
    program = box.pin_dir / "progs/weir_xdp"
    machine = subprocess.check_output(["cc", "-print-multiarch"], text=True).strip()
    with tempfile.NamedTemporaryFile(suffix=".o") as built:
        box.run("clang", "-target", "bpf", "-O2", "-g", "-w", f"-I/usr/include/{machine}", "-c",
                "-x", "c", "-", "-o", built.name, "-fno-temp-file", text=layout.source(contents))
        box.run("bpftool", "prog", "load", built.name, program, "pinmaps", box.pin_dir / "maps")
    for name, entries in contents.items():
        with maps.pinned(box.pin_dir / "maps" / name) as one:
            for key, value in entries.items():
                one.set(key, value)
    hook = "xdpgeneric" if generic else "xdp"
    box.ip(*(f"link set {port} {hook} pinned {program}" for port in box.ports))


def holds(now, then):
    """Later builds may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then
