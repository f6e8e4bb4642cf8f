"""
Upgrading a state of the layout before this one. The state is made by this build and rewritten in
that layout, unless WEIR_OLD names a weir of that layout, which then makes it and serves.
"""

import contextlib
import json
import os

import pytest

import maps
from boxes import locked, picture, programs_in_use, steady
from kills import SOAK, find_steps, kill_at, sample
from layouts import LAYOUT, STORED, Layout, Types, holds, plant
from services import Local, Raw
from testbed import KEY, WEIR, read_line, wait_until
from traffic import repeating

# Layout 1 has no TC, and each of its modes becomes a forced one.
pytestmark = pytest.mark.xdp

OLD = os.environ.get("WEIR_OLD")
NOUNS = "tenant", "job", "service", "backend", "group"
SETUP = f"""\
tenant add gone --ranks 1 --key k
tenant add team --ranks 2 --jobs 7 --slots 512 --expire 1h --key {KEY.replace(" ", "_")}
job add late --ranks 4 --quorum 3 --deadline 20ms --slots 64 --lease 5s --key k
job add child --ranks 2 --parent 198.18.1.1:9347 --key k
job add job --ranks 2 --key {KEY.replace(" ", "_")}
service add gone --listen 198.18.2.254:1 --protocol dns
service add wide --listen 198.18.2.254:2 --protocol raw --type-at 0:4 --id-at 4:4 --policy hash
backend add wide 198.18.1.1:7000-7002
backend drain wide 198.18.1.1:7002
group add wide big --types 5,70000,4000000000 --queues 198.18.1.1:7001
service add cache --listen 198.18.2.254:3 --protocol memcached --replicated
backend add cache 198.18.1.1:7003-7004
service add away --listen 198.18.2.99:53 --protocol dns --shared
service add rpc --listen 198.18.2.254:4 --protocol weir --idempotent 1,9 --policy pallas
backend add rpc 198.18.1.1:7005-7006
tenant del gone
service del gone
"""


def described(bed, weir):
    """The configuration's lines, and the listings."""
    listed = {key: value for noun in NOUNS for key, value in
              json.loads(bed.box.run(weir, noun, "list", "--json").stdout).items()}
    return set(bed.box.run(weir, "showconf", "--keys").stdout.splitlines()), steady(listed)


class OldBox:
    """Sets things up as the older weir, for as long as the block lasts."""

    def __init__(self, bed):
        self.bed = bed

    def __enter__(self):
        self.bed.box.weir = lambda *words, status=0: self.bed.box.run(OLD or WEIR, *words)
        return self

    def __exit__(self, failure, *_):
        del self.bed.box.weir
        if not failure:
            self.lines, self.listings = described(self.bed, OLD or WEIR)
            if not OLD:
                self.rewrite()

    def rewrite(self):
        now, then, contents = Layout(Types().describe()), Layout.of_version(LAYOUT - 1), {}
        for name in [*STORED, "weir_config"]:
            (_, key, value, _), (_, old_key, old_value, _) = now.maps[name], then.maps[name]
            with maps.pinned(self.bed.pin_dir / "maps" / name) as one:
                contents[name] = {then.encode(old_key, now.decode(key, each)):
                                  then.encode(old_value, now.decode(value, data))
                                  for each, data in one.entries().items()}
        settings = then.decode("weir_config", contents.pop("weir_config")[maps.index(0)])
        generic = "mode = generic" in self.lines
        self.bed.weir("detach", "--all")
        self.plant = lambda: plant(self.bed, LAYOUT - 1, contents, generic,
                                   draining=settings["draining"])
        self.plant()

    def expect_all_kept(self):
        lines, listings = described(self.bed, WEIR)
        assert lines >= self.lines and holds(listings, self.listings), (lines, listings)
        assert set(os.listdir(self.bed.pin_dir)) - {"links"} == {"inner", "maps", "progs"}


def make_old(bed, *mode):
    with OldBox(bed) as old:
        bed.attach(*mode)
        for line in SETUP.splitlines():
            bed.weir(*(word.replace("_", " ") for word in line.split()))
        old.raw = Raw(bed, *bed.hosts)
    return old


def pins(bed):
    return {pin: pin.stat().st_ino for pin in bed.pin_dir.rglob("*")}


@pytest.mark.long_variants
@pytest.mark.parametrize("mode", [pytest.param("native", marks=pytest.mark.guest_wide), "generic"])
def test_attaching_keeps_all_that_was_set_up(bed, mode):
    old = make_old(bed.port_per_host(2), "--mode", mode)
    before, programs = pins(bed), programs_in_use(bed, "weir_config")
    for line in "status", "serve", "job list", "detach port0", "service del raw", "showconf":
        assert "to upgrade it, run 'weir attach'" in bed.refusal(*line.split())
    assert "weir attach port0" in bed.weir("doctor", "port0", status=1).stdout
    assert "port7" in bed.refusal("attach", "port7")
    assert pins(bed) == before

    assert "has been upgraded" in bed.weir("attach", "port1").stderr
    old.expect_all_kept()
    wait_until(lambda: not programs & all_programs(bed), "the old programs to go")
    old.raw.echo()
    bed.serve().allreduce(2, "i32:sum:9999")
    bed.allreduce(2, "i32:sum:9999", WEIR_JOB="team/new")


@pytest.mark.old_weir
@pytest.mark.parametrize("mode", ["native", "generic"])
def test_only_the_requests_of_a_moment_are_lost(bed, mode):
    """Each request waits for its reply, so a loss shows as one that is never answered."""
    old, lost = make_old(bed.port_per_host(2), "--mode", mode), []
    with repeating(lambda: old.raw.works() or lost.append(old.raw.sent)):
        bed.weir("attach", "port0")
    assert len(lost) <= 1
    old.raw.echo()


def all_programs(bed):
    return {one["id"] for one in json.loads(bed.box.run("bpftool", "-j", "prog").stdout)}


def test_a_controller_with_a_file_upgrades_a_local_server_and_a_drained_box(bed, tmp_path):
    with OldBox(bed.port_per_host(1)) as old:
        local = Local(bed.attach(), shared=True).add()
        (tmp_path / "weir.ini").write_text(bed.weir("showconf").stdout)
        bed.weir("drain")
    assert "to upgrade it" in bed.refusal("apply", tmp_path / "weir.ini", "--dry-run")
    controller = bed.box.start(WEIR, "serve", "--config", tmp_path / "weir.ini")
    assert "has been upgraded" in read_line(controller)
    assert "0 changes" in read_line(controller)
    old.expect_all_kept()
    assert local.steers() and bed.ask("status")["draining"]


@contextlib.contextmanager
def old_controller(bed):
    if OLD:
        controller = bed.box.start(OLD, "serve")
        read_line(controller)
        yield
        controller.terminate()
        controller.wait()
    else:
        with locked(bed.pin_dir / "progs"):
            yield


def test_an_old_state_waits_for_its_controller_and_can_be_detached(bed):
    bare = picture(bed.port_per_host(2))
    make_old(bed, "--mode", "generic")
    with old_controller(bed):
        before = pins(bed)
        assert "while an older 'weir serve' runs" in bed.refusal("attach", "port0")
        assert pins(bed) == before
    bed.weir("detach", "--all")
    assert picture(bed) == bare


@pytest.mark.long_variants
@pytest.mark.parametrize("then", ["attach", "detach"])
def test_a_kill_at_any_point_loses_nothing(bed, tmp_path, then):
    def make_again():
        bed.weir("detach", "--all")
        assert picture(bed) == bare
        if OLD:
            bed.box.run(OLD, "apply", config)
        else:
            old.plant()

    bare, config = picture(bed.port_per_host(2)), tmp_path / "weir.ini"
    with OldBox(bed) as old:
        raw = Raw(bed.attach().add_job(2).add_tenant(), *bed.hosts)
        config.write_text(bed.weir("showconf", "--keys").stdout)
    command = [WEIR, "attach", "port0"]
    steps = find_steps(bed, command)
    exchange = [step[0] for step in steps].index("renameat2")
    tidying = [step for step in steps if step[0] == "unlinkat"]
    chosen = [*sample(steps[:exchange], 1), steps[exchange], *sample(steps[exchange:], 2),
              tidying[-1]]
    killed = 0
    for step in chosen if SOAK or then == "attach" else chosen[::3]:
        make_again()
        killed += kill_at(bed, command, step)
        if then == "attach":
            bed.weir("attach", "port0")
            old.expect_all_kept()
            raw.echo()
    make_again()
    assert killed
    print(f"killed at {killed} of {len(steps)} steps")
