"""Version 2 of the wire format. It shares no code with the product, and does not change with it."""

import hashlib
import struct

from testbed import KEY

OPEN, DATA, POLL, PROBE, HEARTBEAT, LEAVE = range(1, 7)
RESULT, STATUS, ECHO, JOIN, ANSWER = 64, 65, 66, 128, 129
CHALLENGE, BAD_VERSION, ADMITTED, RUNNING, WELCOME = 1, 2, 16, 17, 34
MASK = 2**64 - 1
DIGEST = hashlib.blake2b(KEY.encode(), digest_size=32).digest()


def keyed_hash(data):
    return hashlib.blake2b(data, digest_size=16, key=DIGEST).digest()


def field(offset, form):
    return property(lambda self: struct.unpack_from(form, self, offset)[0],
                    lambda self, value: struct.pack_into(form, self, offset, value))


class Datagram(bytearray):
    version, kind = field(2, "B"), field(3, "B")

    def but(self, **fields):
        """A sealed copy with other values in those fields."""
        copy = type(self)(self)
        for name, value in fields.items():
            setattr(copy, name, value)
        copy.seal()
        return copy


class Packet(Datagram):
    check, token, epoch, seq = field(4, "<I"), field(8, "<Q"), field(16, "<I"), field(20, "<I")
    job, slot, seat, tag = field(24, "<H"), field(26, "<H"), field(28, "B"), field(31, "B")
    describer = field(46, "<H")

    @property
    def round(self):
        return self.slot, self.seq

    def seal(self):
        self.check, state = 0, 0x5765697220763031
        for line in struct.iter_unpack("<8Q", bytes(self)):
            total = totals = skew = 0
            for place, word in enumerate(line):
                total += word
                totals += total
                skew ^= word >> place
            a, b = total * 0x2c1b3c6d & MASK, skew * 0x297a2d39 & MASK
            state = (state + (a ^ a >> 32) + (b ^ b >> 29) + totals) * 0x5bd1e995 & MASK
            state ^= state >> 31
        self.check = (state * 0x9e3779b97f4a7c15 & MASK) >> 32


class Join(Datagram):
    answer, nonce, cookie = field(4, "B"), field(8, "<Q"), field(80, "16s")
    roster, payload = field(112, "<I"), field(116, "<H")
    window, burst = field(118, "<H"), field(120, "<H")
    epoch, token, result_token = field(124, "<I"), field(128, "<Q"), field(136, "<Q")
    run, serial, mac = field(164, "<I"), field(208, "<I"), field(240, "16s")

    def seal(self):
        if self.kind == JOIN or self.answer >= ADMITTED:
            self.mac = keyed_hash(self[:-16])

    def flip_tokens(self):
        """Masks the tokens, or unmasks them."""
        pads = struct.unpack("<2Q", keyed_hash(struct.pack("<2Q", self.nonce, self.epoch)))
        return self.but(token=self.token ^ pads[0], result_token=self.result_token ^ pads[1])


def parse(data):
    return (Join if data[3] in (JOIN, ANSWER) else Packet)(data)
