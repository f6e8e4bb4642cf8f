"""contrib/weir.lua under tshark: on real captures, on damaged packets, and against the headers."""

import itertools
import random
import re
import signal
import struct
import subprocess
from xml.etree import ElementTree

import pytest

import wire2
from findings import NOBODY
from servers import RPC_TOOL, run_example
from services import add_service, rpc_request
from testbed import KEY, PATIENCE, ROOT, agreed, wait_until

RPC_PORT = 17017
AS_RPC = ("-d", f"udp.port=={RPC_PORT},weir_rpc")
# Debian 13's loads no script for root. This one can still read root's files.
TSHARK = *NOBODY, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "tshark"


class Dissected:
    """One Weir packet, of which a datagram may hold several."""

    def __init__(self, proto, datagram):
        self.summary, self.start, self.datagram = proto.get("showname"), proto.get("pos"), datagram
        self.fields = {field.get("name"): field for field in proto.iter("field")}

    def __getitem__(self, name):
        """Wireshark 4.0 shows a flag as a number, and 4.4 as a word."""
        shown = self.fields[name].get("show")
        return int({"False": "0", "True": "1"}.get(shown, shown), 0)

    def word(self, name):
        return re.fullmatch(r".*: (\w+) \(\d+\)", self.fields[name].get("showname"))[1]

    def complaints(self):
        return {name for name in self.fields
                if re.search(r"\.(bad|malformed|other_version|cut_short)$", name)}


def dissect(path, *options):
    done = subprocess.run([*TSHARK, "-n", "-X", f"lua_script:{ROOT}/contrib/weir.lua", "-r", path,
                           "-T", "pdml", *options], capture_output=True, timeout=2 * PATIENCE,
                          env={"HOME": path.parent, "PATH": "/usr/bin:/usr/local/bin"})
    assert done.returncode == 0 and b"Lua" not in done.stderr, done.stderr
    assert not re.findall(rb"Lua Error.*|_ws\.malformed\.\w+", done.stdout)
    return [Dissected(proto, number)
            for number, packet in enumerate(ElementTree.fromstring(done.stdout).iter("packet"))
            for proto in packet if proto.get("name") in ("weir", "weir_rpc")]


def crafted(tmp_path, payloads, *options, port=9347, keeps=(None,)):
    """Dissects each as a datagram, once for each number of its bytes that the capture keeps."""
    with open(tmp_path / "crafted.pcap", "wb") as file:
        file.write(struct.pack("<IHH8xII", 0xa1b2c3d4, 2, 4, 65535, 228))
        for payload, keep in itertools.product(payloads, keeps):
            length = 28 + len(payload)
            packet = struct.pack("!BxH4xBB2x8s3H2x", 0x45, length, 64, 17, b"\xc6\x12\0\1" * 2,
                                 40000, port, length - 20) + payload[:keep]
            file.write(struct.pack("<8xII", len(packet), length) + packet)
    return dissect(tmp_path / "crafted.pcap", *options)


def packet(kind=wire2.DATA, length=64, **bytes_at):
    """A sealed packet or a join, with at30=1 setting the byte at offset 30."""
    data = wire2.parse(b"WR\2" + bytes([kind]) + bytes((256 if kind >= wire2.JOIN else length) - 4))
    data[26] = kind == wire2.DATA
    for name, value in bytes_at.items():
        data[int(name[2:])] = value
    data.seal()
    return data


class Capture:
    def __init__(self, host, path):
        self.host, self.path = host, path
        self.process = host.start("dumpcap", "-q", "-i", "eth0", "-B", 32, "-f", "udp", "-w", path)
        self.mark(b"it has begun")

    def mark(self, text):
        def written():
            assert self.process.poll() is None, self.process.stderr.read()
            sock.sendto(text, (self.host.box_addr, 9))
            return self.path.exists() and text in self.path.read_bytes()

        sock = self.host.udp()
        wait_until(written, "the capture")

    def finish(self):
        self.mark(b"it is over")
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=PATIENCE)
        return dissect(self.path, *AS_RPC, "-Y", "weir or weir_rpc")


@pytest.mark.smoke
def test_a_real_job_and_a_real_rpc(sites, tmp_path):
    site = sites.one_armed(2)
    server, host = site.serve().add_job(2).hosts
    listen, queue = f"{host.box_addr}:{RPC_PORT}", f"{server.addr}:{RPC_PORT}"
    add_service(site, "rpc", "weir", listen, queue)
    run_example(server, RPC_TOOL, queue)
    capture = Capture(host, tmp_path / "job.pcapng")
    agreed(site.workers(2, "f32:avg:20000"))
    host.run(RPC_TOOL, listen, 9, 1500)
    seen = capture.finish()

    assert [one.summary for one in seen if one.complaints()] == []
    kinds = {}
    for one in seen:
        kinds.setdefault(one.word("weir.kind") if "weir.kind" in one.fields else "rpc",
                         []).append(one)
    assert {"join", "answer", "probe", "echo", "open", "data", "result", "leave"} <= set(kinds)
    assert {"challenge", "running"} <= {one.word("weir.join.answer") for one in kinds["answer"]}
    assert {one.summary for one in kinds["join"]} == \
        {"Weir Aggregation, join job=job rank=1 size=2"}
    assert KEY.encode() not in capture.path.read_bytes()

    for one in kinds["open"][-1], [one for one in kinds["result"] if not one["weir.slot"]][-1]:
        assert "allreduce of 20000 f32" in one.summary and one.word("weir.call.op") == "avg"
    data = kinds["data"]
    rounds = {(one["weir.slot"], one["weir.seq"]) for one in data if "weir.payload" in one.fields}
    # Each packet of values follows one of their exponents.
    assert len(rounds) == 2 * -(-80000 // 1408)
    assert rounds <= {(one["weir.slot"], one["weir.seq"]) for one in kinds["result"]}
    assert all(one["weir.seat"] == 1 and one["weir.check.good"] for one in data)
    assert len({one.datagram for one in data}) < len(data), "the capture holds no batch"

    assert sorted((one["weir_rpc.flags.reply"], one["weir_rpc.part"]) for one in kinds["rpc"]) == \
        [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert len({(one["weir_rpc.type"], one["weir_rpc.id"]) for one in kinds["rpc"]}) == 1
    assert all(bool(one["weir_rpc.took_ns"]) == one["weir_rpc.flags.reply"] for one in kinds["rpc"])


def test_damage_gets_expert_info(tmp_path):
    good = packet(length=192, at100=7)
    flipped = good[:150] + b"\1" + good[151:]
    cases = [(good, None), (flipped, "check.bad"), (good[:100], "malformed"),
             (good[:40], "malformed"), (b"W", "malformed"), (bytes(64), "malformed"),
             (packet(99), "malformed"), (packet(at28=64), "malformed"),
             (packet(at29=13), "malformed"), (packet(at26=0), "malformed"),
             (packet(length=8960), "malformed"), (packet(wire2.JOIN)[:200], "malformed"),
             (packet(at2=1), "other_version"), (packet(wire2.JOIN, at2=1), "other_version")]
    seen = crafted(tmp_path, [data for data, _ in cases] + [good + flipped + packet()])
    assert [one.complaints() for one in seen] == \
        [{f"weir.{name}"} if name else set() for _, name in cases + cases[:2] + cases[:1]]
    assert [one.complaints() for one in crafted(tmp_path, [good, good + good], keeps=[100])] == \
        [{"weir.cut_short"}] * 2


def test_other_ports_by_heuristic_or_decode_as(tmp_path):
    request = rpc_request(3, 5, b"hi")
    odd = [request[:9], request[:3] + b"\1" + request[4:], b"x" + request[1:],
           b"\xe2" + request[1:]]
    assert [one.summary for one in crafted(tmp_path, [packet(), request, *odd], port=RPC_PORT)] == \
        ["Weir Aggregation, data seat=0 slot=1 seq=0", "Weir RPC, request type=3 id=5"]
    assert [one.complaints() for one in crafted(tmp_path, odd, *AS_RPC, port=RPC_PORT)] == \
        [{"weir_rpc.malformed"}] * 3 + [{"weir_rpc.other_version"}]


def test_no_bytes_upset_it(tmp_path):
    draw = random.Random(1)
    starts = [b"", b"\xe1"] + [b"WR\2" + bytes([kind]) for kind in (*range(8), 64, 65, 128)]
    junk = [(start + draw.randbytes(256))[:length]
            for length in (1, 4, 16, 63, 64, 128, 200, 256) for start in starts]
    keeps = (None, 3, 70)
    for port in 9347, RPC_PORT:
        assert len(crafted(tmp_path, junk, *AS_RPC, port=port, keeps=keeps)) == len(junk) * 3


def source(name):
    return re.sub(r"(?s)/\*.*?\*/", "", (ROOT / "include" / name).read_text())


def evaluate(tmp_path, expressions):
    """What the compiler makes of each."""
    lines = "".join(f'printf("%ld\\n", (long)({one}));\n' for one in expressions)
    subprocess.run(["cc", "-xc", "-", f"-I{ROOT}/include", "-o", tmp_path / "values"], check=True,
                   text=True, input='#include <stddef.h>\n#include <stdio.h>\n#include "join.h"\n'
                   '#include "rpc_wire.h"\n#include <weir/weir.h>\n'
                   f"int main(void) {{ {lines} }}")
    return [int(word) for word in subprocess.check_output([tmp_path / "values"]).split()]


def test_it_names_every_constant_of_the_headers(tmp_path):
    headers = "".join(map(source, ["wire.h", "join.h", "rpc_wire.h", "weir/weir.h"]))

    def enum(name):
        return re.findall(r"(?m)^\s*(WEIR_\w+)", re.search(rf"enum {name} {{([^}}]*)", headers)[1])

    def defines(prefix):
        return re.findall(rf"#define ({prefix}\w+)", headers)

    # These flags' bits mean something else in a status.
    of_members, of_echoes = {"WEIR_FLAG_QUORUM", "WEIR_FLAG_STANDBY"}, {"WEIR_FLAG_IN_MEMORY"}
    # The constants, what their names start with, their field, and a packet with a value there.
    families = [
        (enum("weir_kind"), "KIND_", "weir.kind", packet),
        (enum("weir_lanes"), "LANES_", "weir.lanes", lambda n: packet(at29=n)),
        (enum("weir_type"), "", "weir.call.type", lambda n: packet(wire2.OPEN, at40=n)),
        (enum("weir_op"), "", "weir.call.op", lambda n: packet(wire2.OPEN, at41=n)),
        (enum("weir_collective"), "COLLECTIVE_", "weir.call.collective",
         lambda n: packet(wire2.OPEN, at42=n)),
        (enum("weir_precision"), "PRECISION_", "weir.call.precision",
         lambda n: packet(wire2.OPEN, at43=n)),
        (enum("weir_cause"), "CAUSE_", "weir.trouble.cause", lambda n: packet(7, at32=n)),
        (enum("weir_answer"), "ANSWER_", "weir.join.answer", lambda n: packet(wire2.ANSWER, at4=n)),
        (enum("weir_shape"), "SHAPE_", "weir.join.shape", lambda n: packet(wire2.ANSWER, at159=n)),
        (of_members, "FLAG_", "weir.flags.", lambda n: packet(wire2.OPEN, at30=n)),
        (of_echoes, "FLAG_", "weir.flags.", lambda n: packet(wire2.ECHO, at30=n)),
        (set(defines("WEIR_FLAG_")) - of_members - of_echoes, "FLAG_", "weir.flags.",
         lambda n: packet(wire2.STATUS, at30=n)),
        (defines("WEIR_TRAIT_"), "TRAIT_", "weir.join.traits.",
         lambda n: packet(wire2.JOIN, at175=n)),
        (defines("WEIR_RPC_"), "RPC_", "weir_rpc.flags.",
         lambda n: b"\xe1\0" + bytes([n]) + rpc_request(0, 0)[3:])]
    others = {"WEIR_LANES_COUNT", "WEIR_CAUSES", "WEIR_RPC_MAGIC", "WEIR_RPC_WIRE_H",
              "WEIR_RPC_PROBE_FLAGS"}
    assert all(len(family[0]) > 1 or family[0] is of_echoes for family in families)
    cases = [(name, *rest) for names, *rest in families for name in names if name not in others]
    values = evaluate(tmp_path, [case[0] for case in cases])
    seen = crafted(tmp_path, [case[3](value) for case, value in zip(cases, values)], port=RPC_PORT)
    assert len(seen) == len(cases), "the dissector lacks a kind or an RPC flag"
    for (name, prefix, field, _), one in zip(cases, seen):
        word = name.removeprefix("WEIR_" + prefix).lower()
        if field.endswith("."):
            assert field + word in one.fields and one[field + word], f"it lacks {name}"
        else:
            assert one.word(field) == word, f"it lacks {name}"


def test_it_has_every_field_where_the_headers_do(tmp_path):
    headers = "".join(map(source, ["wire.h", "join.h", "rpc_wire.h"]))
    # Each struct, its fields' prefix, where it starts, and packets that have all of its fields.
    structs = [("weir_hdr", "weir", 0, [packet(), packet(at30=0x41)]),
               ("weir_join", "weir.join", 0, [packet(wire2.JOIN), packet(wire2.JOIN, at4=1)]),
               ("weir_call", "weir.call", 32, [packet(wire2.OPEN), packet(wire2.OPEN, at42=1)]),
               ("weir_opening", "weir.opening", 32, [packet(wire2.OPEN), packet(wire2.RESULT)]),
               ("weir_status", "weir.status", 32, [packet(wire2.STATUS)]),
               ("weir_scales", "weir.scales", 32, [packet()]),
               ("weir_trouble", "weir.trouble", 32, [packet(7)]),
               ("weir_trail", "weir.trail", 64, [packet(wire2.POLL, 128)]),
               ("weir_rpc_hdr", "weir_rpc", 0, [rpc_request(0, 0)])]
    shown = {name: (int(field.get("pos")) - int(one.start), int(field.get("size")))
             for one in crafted(tmp_path, sum((row[3] for row in structs), []), port=RPC_PORT)
             for name, field in one.fields.items()}
    names, expressions = [], []
    for name, prefix, start, _ in structs:
        body = re.search(rf"(?s)struct {name} {{(.*?)\n}};", headers)[1]
        for line in re.findall(r"(?m)^\s*(?:__\w+|char) (.*);", body):
            for member in set(re.sub(r"\[.*?\]", "", line).split(", ")) - {"reserved", "spare"}:
                names.append(f"{prefix}.{member}")
                expressions += [f"{start} + offsetof(struct {name}, {member})",
                                f"sizeof(((struct {name} *)0)->{member})"]
    values = evaluate(tmp_path, expressions)
    assert len(names) > 60
    assert {name: shown.get(name) for name in names} == dict(zip(names, zip(*[iter(values)] * 2)))
