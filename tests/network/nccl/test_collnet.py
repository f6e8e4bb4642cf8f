"""The plugin's CollNet, with tests/tools/collnet_tool.c as each node's NCCL."""

import subprocess

import pytest

from testbed import (KEY, PATIENCE, TOOLS, WEIR, Worker, agreed, errors, finished, go_all, joined,
                     same_answer, together)

TOOL = str(TOOLS / "collnet_tool")
# NCCL's numbers.
I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16 = TYPES = range(10)
SUM, MAX, MIN = OPS = 0, 2, 3
SYSTEM_ERROR, INVALID_USAGE, REMOTE_ERROR = 2, 5, 6
NODES = 3
# On a loaded machine, a join may take longer than the plugin would wait.
PATIENT = {"WEIR_JOIN_TIMEOUT": f"{PATIENCE}s"}


def call(name="allreduce", kind=F32, op=SUM, size=300_008, chunk=32768, channels=1):
    return f"{name}:{kind}:{op}:{size}:{chunk}:{channels}"


# The windows of the last four hold one node's part, several, or none that is this node's.
MIXED = [call(), call(kind=BF16, channels=2), call("gather", U8, size=50_001),
         call("gather", U8, size=1001), call("scatter", size=50_000), call("scatter", size=1000)]


@pytest.fixture
def site(sites):
    return sites.one_armed(NODES).serve().add_job(NODES)


@pytest.fixture
def start(nccl):
    def nodes(bed, *steps, size=NODES, **env):
        return bed.workers(size, *steps, tool=TOOL, **nccl | PATIENT | env)

    return nodes


def opened(nodes, name="group"):
    assert together(nodes, f"open:{name}") == ["ok"] * len(nodes)
    return nodes


def all_succeed(nodes, *steps):
    """Each node checks its own result."""
    for step in steps:
        lines = together(nodes, step)
        assert all(line.startswith("ok") for line in lines), (step, lines)


def test_it_exports_only_its_two_tables(nccl):
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", nccl["NCCL_NET_PLUGIN"]])
    assert symbols.split() == [b"ncclCollNetPlugin_v8", b"ncclNetPlugin_v8"]


def test_every_type_and_operation_has_the_bits_of_libweir(site, start):
    nodes = opened(start(site))
    pairs = [(kind, op) for kind in TYPES for op in OPS]
    assert same_answer(nodes, "support").split()[1:] == [f"{kind}:{op}" for kind, op in pairs]
    for kind, op in pairs:
        size = 200_008 if op == SUM and kind >= F16 else 10_008
        assert same_answer(nodes, call(kind=kind, op=op, size=size)) == \
            same_answer(nodes, f"direct:{kind}:{op}:{size}")
    all_succeed(nodes, "close")
    assert site.box.packets("contributions")


@pytest.mark.smoke
@pytest.mark.both_paths
def test_channels_and_the_other_collectives(site, start):
    nodes = opened(start(site))
    shapes = [(32768, 1), (131072, 1), (262144, 1), (32768, 8), (4096, 11)]
    assert len({same_answer(nodes, call(size=600_008, chunk=chunk, channels=channels))
                for chunk, channels in shapes}) == 1
    all_succeed(nodes, *MIXED, call("gather", U8, size=20_000, chunk=1024, channels=11), "close")
    finished(nodes)


def test_handles_need_not_be_in_the_order_of_the_nodes(site, start):
    """So it is when a node's ranks are not consecutive, and its head is not its first."""
    all_succeed(opened(start(site, FIRST_HEAD=1)), *MIXED, "close")


def test_overlapping_calls_send_about_as_few_bytes_as_a_long_one(site, start):
    """Alone, each of these calls would send its levels whole, in a second packet for each."""
    agreed(start(site, "open:group", call(size=2 << 20, chunk=131072), "close"))
    packets_of_values = NODES * (2 << 20) / 1408
    assert site.box.packets("contributions") < 1.5 * packets_of_values


def test_what_is_left_in_a_chunk_spoils_nothing(site, start):
    """In block precision, it would take the digits of the last values."""
    agreed(start(site, "open:group", call(size=1000), "close", WEIR_PRECISION="block"))


def test_loss(site, start):
    nodes = opened(start(site))
    lossless = same_answer(nodes, call(size=1 << 20))
    for host in site.hosts:
        host.lose(5)
    assert same_answer(nodes, call(size=1 << 20)) == lossless
    all_succeed(nodes, *MIXED)


def test_communicators_heads_and_launches_share_a_job_and_never_mix(site, start):
    """To the plugin, a second head is like a second launch. A plain launch holds the job itself."""
    holders = joined(site.workers(NODES, "i32:sum:0", "read", "i32:sum:1000"))
    heads = [start(site, SEED=seed) for seed in (1, 2)]
    for number, nodes in enumerate(heads):
        go_all(nodes, f"open:head{number}")
    assert {node.next() for nodes in heads for node in nodes} == {"ok"}
    all_succeed(opened(heads[0], "second"), "post", "use:0")
    for nodes in heads:
        go_all(nodes, call())
    first, second = ({node.next() for node in nodes} for nodes in heads)
    assert len(first) == len(second) == 1 and first != second
    assert all(line.startswith("ok ") for line in first | second)
    all_succeed(heads[0], "close", "use:1", call(), "close")
    go_all(holders)
    agreed(holders)


def test_on_one_host_it_needs_no_box(site, nccl):
    nodes = site.placed([0] * NODES, tool=TOOL, WEIR_ADDR="", WEIR_JOB="", WEIR_KEY="",
                        **nccl | PATIENT)
    all_succeed(opened(nodes), *MIXED)
    all_succeed(opened(nodes, "second"), call(), "close", "use:0", "close")
    assert not site.box.packets("contributions")


def test_under_weir_run(bed, nccl):
    hosts = bed.one_armed(NODES).hosts
    heads = [[Worker(host.start(WEIR, "run", "--", TOOL, MASTER_ADDR=hosts[0].addr, WEIR_KEY=KEY,
                                RANK=rank, WORLD_SIZE=NODES, SEED=head, **nccl | PATIENT))
              for rank, host in enumerate(hosts)] for head in (1, 2)]
    for number, nodes in enumerate(heads):
        opened(nodes, f"head{number}")
    for nodes in heads:
        all_succeed(nodes, *MIXED, "close")
    for node in sum(heads, []):
        node.process.stdin.close()
    assert {node.process.wait(PATIENCE) for node in sum(heads, [])} == {0}


@pytest.mark.parametrize("odd, step, why", [
    ({"WEIR_TIMEOUT": "soon"}, "open:group", "node 1: WEIR_TIMEOUT is 'soon'"),
    ({"WEIR_KEY": "wrong", **PATIENT}, "open:group", "node 1: cannot join"),
    ({}, "open:group:9", "node 1 is not listening")])
def test_what_fails_on_one_node_turns_collnet_off_on_all(site, nccl, odd, step, why):
    env = nccl | {"WEIR_JOIN_TIMEOUT": "300ms"}
    nodes = [site.worker(rank, NODES, step if rank == 1 else "open:group", tool=TOOL,
                         **env | (odd if rank == 1 else {})) for rank in range(NODES)]
    errors(agreed(nodes), SYSTEM_ERROR, "CollNet is off", why)


def test_a_missing_box_is_waited_for_once(site, start):
    site.box.kill_controller()
    site.box.drop("udp dport 9347")
    first, second = agreed(start(site, "open:one", "open:two", WEIR_JOIN_TIMEOUT="300ms"))
    errors([first], SYSTEM_ERROR, "CollNet is off", site.box.addr)
    errors([second], SYSTEM_ERROR, "an earlier communicator's join has timed out")


def test_hosts_with_no_box_are_told_how_to_get_one(site, start):
    errors(agreed(start(site, "open:group", WEIR_ADDR="")), SYSTEM_ERROR, "weir run")


def test_a_node_that_dies_fails_the_others(site, start):
    *others, victim = opened(start(site))
    go_all(others, call())
    victim.end("kill")
    errors([node.next() for node in others], REMOTE_ERROR, "rank 2", "died")
    all_succeed(others, "close")
    finished(others)


@pytest.mark.parametrize("has_standby", [False, True])
def test_a_box_that_loses_the_job(sites, start, has_standby):
    site = sites.one_armed(NODES, boxes=2).serve().add_job(NODES)
    nodes = opened(start(site, WEIR_STANDBY=site.boxes[1].addr * has_standby))
    before = same_answer(nodes, call())
    site.weir("job", "del", "job")
    if has_standby:
        assert same_answer(nodes, call()) == before
    else:
        errors(together(nodes, call()), REMOTE_ERROR, "allreduce failed")
    all_succeed(nodes, "close")


def test_nodes_that_disagree_get_an_error(site, start):
    nodes = opened(start(site))
    for node, kind in zip(nodes, (F32, F32, I32)):
        node.go(call(kind=kind, size=1000))
    errors([node.next() for node in nodes], INVALID_USAGE, "allreduce")


def test_an_abort_leaves_the_freed_buffers_alone(site, start):
    """The call of the first node returns at once, and is in flight when its buffers go."""
    first, *others = opened(start(site))
    assert first.do("post") == "ok 0"
    assert first.do("close:pause") == "freed"
    errors(together(others, call(kind=I32, size=262144, chunk=262144)), REMOTE_ERROR, "aborted")
    first.process.stdin.write("\n")
    assert first.finish() == ["ok"]
