"""Configuration files for a box with a port for each of two hosts."""

import signal

from testbed import KEY, ROOT, wait_until

CONFIG_1 = ROOT / "tests/fixtures/config-1.ini"
HEAD = "[weir]\nversion = 1\n[interface port0]\n[interface port1]\n"
JOB = f"[job job]\nranks = 2\nkey = {KEY}\n"
SERVICE = """[service raw]
listen = 198.18.2.254:5000
protocol = raw
type-at = 0:1
id-at = 1:4
[backend raw 198.18.1.1:6000-6001]
"""


class Conf:
    """A box's configuration file."""

    def __init__(self, bed, path):
        self.bed, self.path = bed, path

    def write(self, text):
        self.path.write_bytes(text.encode())
        return self.path

    def apply(self, text, *words):
        changes = self.bed.ask("apply", self.write(text), *words)["changes"]
        return [tuple(filter(None, change.values())) for change in changes]

    def refusal(self, text, *words):
        return self.bed.refusal("apply", self.write(text), *words)

    def show(self, *words):
        return self.bed.weir("showconf", *words).stdout

    def reload(self, text, phrase):
        """Returns what the controller logs about it."""
        start = len(self.bed.log())
        self.write(text)
        self.bed.box.controller.send_signal(signal.SIGHUP)
        wait_until(lambda: phrase in self.bed.log()[start:], phrase)
        return self.bed.log()[start:]

    def maps(self):
        """All that an apply might write."""
        names = ("ports listeners jobs job_keys tenants tenant_key services queue_ids requests "
                 "fanouts").split()
        script = "".join(f"map dump pinned {self.bed.pin_dir}/maps/weir_{name}\n" for name in names)
        return (self.bed.box.run("bpftool", "batch", "file", "-", text=script).stdout,
                self.bed.ask("status")["interfaces"])

    def expect_round_trip(self):
        before, whole = self.maps(), self.show("--keys")
        assert self.apply(self.show()) == self.apply(whole) == []
        assert self.maps() == before
        self.bed.weir("detach", "--all")
        assert self.apply(whole)
        assert self.show("--keys") == whole
