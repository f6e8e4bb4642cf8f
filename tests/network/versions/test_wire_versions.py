"""Recorded workers against this build's box, and a recorded box against this build's workers."""

import errno
import itertools
import select

import pytest

import wire2 as wire
from fixtures import FIXTURES, RECORDING, current, load, store
from servers import RPC_TOOL, run_example
from services import add_service
from testbed import PATIENCE, WEIR, Testbed, Worker, error, wait_until

FOLDER = FIXTURES / "wire-2"
# Values in the opening; fixed point, with a second round in some slot; and other kinds of lane.
STEPS = ["f32:sum:5", "f32:sum:1100", "i32:sum:300", "f64:avg:130", "f16:sum:600"]
STAND_IN_PORT = 9000
RANKS = range(2)
MTU = 1200  # for the smallest packets


def wire_pair(bed):
    for host in bed.port_per_host(2).hosts:
        host.ip(f"link set lo mtu {MTU}")
        host.run("ethtool", "-K", "eth0", "tx", "off")  # or the packets would go without checks
    return bed


@pytest.fixture
def pair(sites):
    return sites(wire_pair, mtu=MTU)


def start_box(bed):
    return bed.serve().add_job(2, "--slots", 4)


def worker_of_stand_in(bed, rank):
    """A worker whose box is a socket of the test's, and that socket."""
    host = bed.hosts[rank]
    sock = host.udp(STAND_IN_PORT)
    return bed.worker(rank, 2, *STEPS, WEIR_ADDR=f"{host.addr}:{STAND_IN_PORT}"), sock


def datagrams(socks, workers):
    """All that arrives until the workers have ended."""
    while any(worker.process.poll() is None for worker in workers):
        for sock in select.select(socks, [], [], 0.02)[0]:
            data, sender = sock.recvfrom(9000)
            yield sock, wire.parse(data), sender


def note(notes, datagram):
    """Keeps each round's packet and its result, and the last of each other sort."""
    if datagram.kind in (wire.OPEN, wire.DATA, wire.RESULT):
        rounds = notes["results" if datagram.kind == wire.RESULT else "contributions"]
        rounds.setdefault(datagram.round, datagram.hex())
    elif datagram.kind == wire.ANSWER:
        names = {wire.CHALLENGE: "challenge", wire.ADMITTED: "admitted", wire.RUNNING: "running"}
        notes[names.get(datagram.answer)] = datagram.hex()
    elif datagram.kind in (wire.JOIN, wire.LEAVE) or len(datagram) > 64:
        names = {wire.JOIN: "join", wire.LEAVE: "leave", wire.PROBE: "probe", wire.ECHO: "echo"}
        notes[names.get(datagram.kind)] = datagram.hex()


def record(bed):
    """Passes on what two real workers and a real box send each other."""
    workers, nears = zip(*(worker_of_stand_in(bed, rank) for rank in RANKS))
    fars = [host.connect(9347) for host in bed.hosts]
    ranks, senders = [{"contributions": {}, "results": {}} for _ in RANKS], {}
    for sock, datagram, sender in datagrams([*nears, *fars], workers):
        rank = [*nears, *fars].index(sock) % 2
        note(ranks[rank], datagram)
        if sock in nears:
            senders[rank] = sender
            fars[rank].send(datagram)
        else:
            nears[rank].sendto(datagram, senders[rank])
    order = list(ranks[0]["results"])
    for notes, worker in zip(ranks, workers):
        notes.pop(None, None)
        notes["output"] = worker.finish()
        for name in "contributions", "results":
            notes[name] = [notes[name][one] for one in order]
    return ranks


@pytest.fixture(scope="module")
def recorded():
    assert current("wire_format") == 2, "a new version needs its own fixtures and codec"
    if RECORDING:
        with Testbed(mtu=MTU) as bed:
            store(FOLDER / "allreduce.json", record(start_box(wire_pair(bed).attach())))

    def decode(name, value):
        if isinstance(value, list):
            return value if name == "output" else [decode(name, item) for item in value]
        return wire.parse(bytes.fromhex(value))

    return [{name: decode(name, value) for name, value in notes.items()}
            for notes in load(FOLDER / "allreduce.json")]


def test_the_codec_agrees_with_the_recording(recorded):
    for notes in recorded:
        for one in [*notes["contributions"], *notes["results"], notes["join"], notes["running"]]:
            assert one.version == 2 and one.but() == one
        assert notes["echo"] == notes["probe"].but(kind=wire.ECHO, tag=notes["echo"].tag)
        assert len(notes["results"]) > 2 * len(STEPS)


class RecordedWorker:
    """Sends what was recorded, with only the secrets and numbers of this run put in."""

    def __init__(self, host, notes):
        self.sock, self.notes = host.connect(9347), notes
        self.request, self.serials = notes["join"].but(roster=0), itertools.count(1)

    def receive(self, kind):
        while (datagram := wire.parse(self.sock.recv(9000))).kind != kind:
            pass
        return datagram

    def join(self):
        self.sock.send(self.request.but(serial=next(self.serials)))
        answer = self.receive(wire.ANSWER)
        if answer.answer == wire.CHALLENGE:
            self.request.cookie = answer.cookie
        elif answer.answer in (wire.ADMITTED, wire.RUNNING):
            assert answer.but() == answer
            self.request.roster, self.grant = answer.roster, answer.flip_tokens()
        return answer.answer == wire.RUNNING

    def own(self, packet, **changes):
        token = self.grant.result_token if packet.kind == wire.RESULT else self.grant.token
        return packet.but(token=token, epoch=self.grant.epoch, **changes)


def join_recorded(bed, recorded):
    workers = [RecordedWorker(host, notes) for host, notes in zip(bed.hosts, recorded)]
    wait_until(lambda: all([worker.join() for worker in workers]), "the job to run")
    return workers


@pytest.mark.smoke
@pytest.mark.guest_wide
def test_recorded_workers_get_the_recorded_results(pair, recorded):
    workers = join_recorded(start_box(pair), recorded)
    for worker in workers:
        then, now = worker.notes["running"], worker.grant
        assert now.but(**{name: getattr(then, name) for name in
                          ("token", "result_token", "epoch", "run", "roster")}) == then
        worker.sock.send(worker.own(worker.notes["probe"]))
        assert worker.receive(wire.ECHO) == worker.own(worker.notes["probe"], kind=wire.ECHO)
    for number in range(len(recorded[0]["results"])):
        for worker in workers:
            worker.sock.send(worker.own(worker.notes["contributions"][number]))
        for worker in workers:
            got, result = worker.receive(wire.RESULT), worker.own(worker.notes["results"][number])
            # An opening's result names the rank that happened to come first.
            assert got == (result if result.slot else result.but(describer=got.describer)), number
    assert pair.box.job()["calls"] == len(STEPS) and not pair.drops()
    for worker in workers:
        worker.sock.send(worker.own(worker.notes["leave"]))
    wait_until(lambda: pair.box.job()["state"] == "idle", "the leaves")


def answer_as_recorded(notes, request):
    if request.cookie != notes["challenge"].cookie:
        return notes["challenge"].but(nonce=request.nonce)
    assert request.but() == request
    if request.payload:
        # The rest depends on the host, and on how the exchange went.
        assert request.but(**{name: getattr(notes["join"], name) for name in
                              ("nonce", "roster", "serial", "window", "burst")}) == notes["join"]
    answer = notes["running" if request.payload else "admitted"]
    return answer.flip_tokens().but(nonce=request.nonce).flip_tokens()


@pytest.mark.parametrize("rank", RANKS)
def test_a_worker_sends_the_recorded_packets_and_understands_the_results(pair, recorded, rank):
    notes, seen = recorded[rank], set()
    rounds = {sent.round: (sent, result)
              for sent, result in zip(notes["contributions"], notes["results"])}
    worker, box = worker_of_stand_in(pair, rank)
    for _, datagram, sender in datagrams([box], [worker]):
        if datagram.kind == wire.JOIN:
            box.sendto(answer_as_recorded(notes, datagram), sender)
        elif datagram.kind in (wire.PROBE, wire.LEAVE):
            box.sendto(datagram.but(kind=wire.ECHO), sender)
        elif datagram.kind in (wire.OPEN, wire.DATA):
            assert datagram == rounds[datagram.round][0]
            seen.add(datagram.round)
            box.sendto(rounds[datagram.round][1], sender)
    assert worker.finish() == notes["output"] and seen == set(rounds)


def of_version_1(name):
    """What a worker of that release sent, or how its box refused a join of version 2."""
    return wire.parse(bytes.fromhex(load(FIXTURES / "wire-1/refusal.json")[name]))


def test_a_box_refuses_an_older_or_a_newer_worker_by_number(pair):
    sock, join = start_box(pair).hosts[0].connect(9347), of_version_1("join")
    sock.send(of_version_1("contribution"))
    wait_until(lambda: pair.drops() == {"wire_version": 1}, "the drop")
    for request in join, join.but(version=3) + bytes(64):
        sock.send(request)
        assert sock.recv(9000) == of_version_1("refusal").but(version=2, nonce=join.nonce)


@pytest.mark.parametrize("version", [1, 3])
def test_a_worker_names_the_version_of_an_older_or_a_newer_box(pair, version):
    worker, box = worker_of_stand_in(pair, 0)
    for _, request, sender in datagrams([box], [worker]):
        assert len(request) >= len(of_version_1("join"))  # or that box would not answer
        box.sendto(of_version_1("refusal").but(version=version, nonce=request.nonce), sender)
    error(worker.finish(1)[0], errno.EPROTO, f"wire format {version}, and this libweir 2")


def ask_doctor(bed, answer):
    """Has a real doctor try a box of the test's. Returns its last request, and the answer."""
    host, env = bed.worker_env(0, 1, WEIR_ADDR=f"{bed.hosts[0].addr}:{STAND_IN_PORT}")
    box = host.udp(STAND_IN_PORT)
    doctor = Worker(host.start(WEIR, "doctor", "--timeout", f"{PATIENCE}s", **env))
    for _, datagram, sender in datagrams([box], [doctor]):
        if datagram.kind == wire.JOIN:
            last = datagram, answer(datagram)
        box.sendto(last[1] if datagram.kind == wire.JOIN else datagram.but(kind=wire.ECHO), sender)
    assert any("takes the key for job job, of up to 2 ranks" in line for line in doctor.finish())
    return last


def test_a_recorded_inquiry(pair):
    def ask_box(request):
        sock.send(request)
        return wire.parse(sock.recv(9000))

    def ask_recording(request):
        if request.cookie != inquiry.cookie:
            return welcome.but(answer=wire.CHALLENGE, nonce=request.nonce, cookie=inquiry.cookie)
        assert request == inquiry.but(nonce=request.nonce, serial=request.serial)
        return welcome.but(nonce=request.nonce)

    sock = start_box(pair).hosts[0].connect(9347)
    if RECORDING:
        store(FOLDER / "inquiry.json", [one.hex() for one in ask_doctor(pair, ask_box)])
    inquiry, welcome = (wire.parse(bytes.fromhex(one)) for one in load(FOLDER / "inquiry.json"))
    ask_doctor(pair, ask_recording)
    again = inquiry.but(nonce=1)
    assert ask_box(again.but(cookie=ask_box(again).cookie)) == welcome.but(nonce=1)


RPC_ID, RPC_TOOK = slice(4, 8), slice(8, 12)
RPC_CALL = ["7", "1300"]


def replaced(datagram, where, source):
    return datagram[:where.start] + source[where] + datagram[where.stop:]


def start_service(bed):
    server, client = bed.attach().hosts
    run_example(server, RPC_TOOL, f"{server.addr}:6000")
    add_service(bed, "rpc", "weir", f"{client.box_addr}:5000", f"{server.addr}:6000")
    return client.connect(5000)


def exchange(sock, requests):
    for request in requests:
        sock.send(request)
    return sorted(sock.recv(9000) for _ in requests)


def call(host, answer):
    """Has a real client make a call of two parts, which answer() answers. Returns its output."""
    sock = host.udp(STAND_IN_PORT)
    client = host.start(RPC_TOOL, f"{host.addr}:{STAND_IN_PORT}", *RPC_CALL)
    requests, senders = zip(*(sock.recvfrom(9000) for _ in range(2)))
    for reply in answer(requests):
        sock.sendto(reply, senders[0])
    sock.close()
    return client.communicate(timeout=PATIENCE)[0]


def test_recorded_rpcs(bed):
    def record_call(requests):
        notes.update(requests=requests, replies=exchange(service, requests))
        return notes["replies"]

    def answer(requests):
        assert [replaced(one, RPC_ID, asked[0]) for one in requests] == asked
        return [replaced(one, RPC_ID, requests[0]) for one in answered]

    service, notes = start_service(bed.port_per_host(2)), {}
    if RECORDING:
        output = call(bed.hosts[1], record_call)
        store(FOLDER / "rpc.json", {**{name: [one.hex() for one in parts]
                                       for name, parts in notes.items()}, "output": output})
    notes = load(FOLDER / "rpc.json")
    asked, answered = ([bytes.fromhex(one) for one in notes[name]]
                       for name in ("requests", "replies"))
    assert [replaced(one, RPC_TOOK, answered[0]) for one in exchange(service, asked)] == answered
    assert call(bed.hosts[1], answer) == notes["output"] != ""
    assert [row["type"] for row in bed.list("type")] == RPC_CALL[:1]

    service.send(bytes([asked[0][0] + 1]) + asked[0][1:])
    wait_until(lambda: bed.drops() == {"wire_version": 1}, "the drop")
