"""The "weir" backend of torch.distributed. The ranks' side of each test is in ranks/."""

import signal
from pathlib import Path

import pytest

from launch import NO_SETTINGS, checks, ready, served_hosts

MAY_FALL_BACK = {"WEIR_FALLBACK": ""}
WARNING = "FallbackWarning: "


def marked(mark, names, *, only=None, but=()):
    """Parameters, of which all have the mark, or only some, or all but some."""
    assert {*(only or ()), *but} <= set(names)
    return [pytest.param(name, marks=mark) if name in (only or names) and name not in but else name
            for name in names]


def the_one_warning(outputs):
    lines = [line for line in "".join(outputs).splitlines() if WARNING in line]
    assert len(lines) == 1, outputs
    return lines[0]


def routes(outputs):
    return [[line for line in output.splitlines() if line in ("weir", "gloo")]
            for output in outputs]


@pytest.mark.parametrize("check", marked(
    pytest.mark.oldest_torch,
    [check for module in ("collectives", "ddp", "failures", "sparse", "devices", "works")
     for check in checks(module)],
    only=["collectives.check_what_goes_to_gloo", "collectives.check_odd_tensors",
          "ddp.check_buffers", "ddp.check_power_sgd", "failures.check_destroying_leaves_the_job"]))
def test_through_the_box(launcher, box, check):
    assert WARNING not in "".join(launcher.run(box, check))


@pytest.mark.parametrize("check", marked(
    pytest.mark.long, [*checks("collectives"), "ddp.check_buffers", "ddp.check_sparse_gradients",
                       "ddp.check_the_hook"],
    but=["collectives.check_every_type_and_operation", "collectives.check_new_group",
         "collectives.check_async_op", "ddp.check_sparse_gradients", "ddp.check_the_hook"]))
def test_on_one_host(launcher, box, check):
    launcher.run(box, check, host=0, **NO_SETTINGS)


@pytest.mark.parametrize("gpus, where, uses", [("012", {"host": 0, **NO_SETTINGS}, "nccl"),
                                               ("011", {"host": 0, **NO_SETTINGS}, "weir"),
                                               ("012", {}, "weir")])
def test_nccl_takes_cuda_tensors_within_a_host(launcher, box, gpus, where, uses):
    launcher.run(box, "devices.cuda_tensors_on_one_host", USES=uses, **where,
                 only={rank: {"GPU": gpu} for rank, gpu in enumerate(gpus)})


def test_a_killed_rank_fails_backward_on_one_host(launcher, box):
    launcher.run(box, "failures.a_rank_is_killed", statuses={1: -signal.SIGKILL}, host=0,
                 **NO_SETTINGS)


def test_hosts_that_each_have_a_box(launcher, bed):
    outputs = launcher.run(bed, "failures.sum_and_say_how", **served_hosts(bed))
    assert routes(outputs) == [["weir", "weir"], ["weir", "weir"], ["weir"]]
    assert bed.box.packets("contributions") and all(box.packets("joins") for box in bed.boxes)


def test_several_hosts_with_no_box_fall_back_without_waiting(launcher, box):
    """Like containers, these have one host name, and their launcher takes them for one host."""
    outputs = launcher.run(box, "failures.sum_and_say_how", LOCAL_WORLD_SIZE=3,
                           WEIR_JOIN_TIMEOUT="1h", **NO_SETTINGS, **MAY_FALL_BACK)
    assert routes(outputs) == [["gloo", "gloo"], ["gloo", "gloo"], ["gloo"]]
    assert "weir run" in the_one_warning(outputs) and "WEIR_ADDR" in the_one_warning(outputs)


@pytest.mark.parametrize("check", marked(
    pytest.mark.long, checks("timeouts"),
    only=["timeouts.check_a_group_with_a_shorter_one", "timeouts.check_a_group_with_a_longer_one",
          "timeouts.check_lengthening_it"]))
def test_timeouts(launcher, box, check):
    launcher.run(box, check, 2)


def test_two_launches_of_one_job_do_not_mix(launcher, box):
    """The second to be complete gets the job after the first, or else falls back."""
    outputs = launcher.run(box, "failures.two_launches", 4, WEIR_JOIN_TIMEOUT="3s", **MAY_FALL_BACK)
    assert ["weir"] in routes(outputs)


@pytest.mark.parametrize("backend", ["weir", "gloo"])
@pytest.mark.parametrize("check", checks("late_training"))
def test_stragglers(launcher, quorum_box, check, backend):
    assert "Warning" not in "".join(launcher.run(quorum_box, check, 4, BACKEND=backend))


@pytest.mark.parametrize("env, warning", [({}, "no quorum"),
                                          ({"WEIR_JOB": "other", **MAY_FALL_BACK}, WARNING)])
def test_stragglers_are_waited_for_without_a_quorum(launcher, box, env, warning):
    assert warning in launcher.run(box, "late_training.wait_for_all", 4, BACKEND="weir", **env)[0]


def test_the_sampler(launcher, box):
    launcher.run(box, "late_training.sample", 1)


def test_fsdp_over_a_mesh(launcher, box):
    launcher.run(box, "ddp.hybrid_shard", 4)


@pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs a GPU")
@pytest.mark.parametrize("check", checks("gpu"))
def test_on_a_gpu(launcher, box, check):
    launcher.run(box, check, 2, NCCL_SOCKET_IFNAME="eth0")


@pytest.mark.parametrize("check", marked(
    pytest.mark.long, [*checks("collectives"), "ddp.check_buffers", "ddp.check_16_bit_gradients",
                       "ddp.check_sparse_gradients", "ddp.check_power_sgd", "ddp.check_the_hook",
                       "devices.check_an_order_for_each_device"],
    but=["collectives.check_every_type_and_operation", "collectives.check_odd_tensors",
         "collectives.check_in_place_and_uneven_parts", "ddp.check_power_sgd", "ddp.check_the_hook",
         "collectives.check_calls_reach_gloo_in_their_order"]))
def test_after_a_fallback(launcher, box, check):
    outputs = launcher.run(box, check, WEIR_JOB="other", **MAY_FALL_BACK)
    assert "no such job" in the_one_warning(outputs)


def test_a_job_that_may_fall_back_need_not(launcher, box):
    outputs = launcher.run(box, "failures.sum_and_say_how", **MAY_FALL_BACK)
    assert routes(outputs) == [["weir", "weir"], ["weir", "weir"], ["weir"]]
    assert WARNING not in "".join(outputs)


@pytest.mark.parametrize("trouble, reason", [
    ("silence", "no answer"), ("key", "the key is wrong"), ("library", "cannot load libweir")])
def test_one_rank_that_cannot_join_takes_all_to_gloo(launcher, bed, tmp_path, trouble, reason):
    ready(bed, 3)
    only = {"key": {"WEIR_KEY": "guess"}, "library": {"WEIR_LIBRARY": tmp_path / "absent"}}
    if trouble == "silence":
        bed.hosts[2].ip(f"neigh replace {bed.hosts[2].box_addr} lladdr 02:00:00:00:00:01 dev eth0")
    outputs = launcher.run(bed, "failures.sum_and_say_how", only={2: only.get(trouble, {})},
                           WEIR_JOIN_TIMEOUT="2s", **MAY_FALL_BACK)
    assert routes(outputs) == [["gloo", "gloo"], ["gloo", "gloo"], ["gloo"]]
    warning = the_one_warning(outputs)
    assert "(rank 2: " in warning and reason in warning


def test_without_a_box(launcher, bed):
    outputs = launcher.run(bed.one_armed(3), "failures.sum_and_say_how",
                           WEIR_JOIN_TIMEOUT="300ms", **MAY_FALL_BACK)
    assert "weir serve" in the_one_warning(outputs)


def test_one_rank_that_wants_an_error_gets_it_for_all(launcher, box):
    launcher.run(box, "failures.refuse_to_start", only={1: {"WEIR_FALLBACK": 0}}, WEIR_KEY="guess",
                 EXPECTED="the key is wrong", **MAY_FALL_BACK)


@pytest.mark.parametrize("variable", ["WEIR_FALLBACK", "WEIR_JOIN_TIMEOUT"])
def test_a_bad_setting_is_named(launcher, box, variable):
    launcher.run(box, "failures.refuse_to_start", EXPECTED=f"{variable} is 'never'",
                 **{variable: "never"})


def test_a_group_that_does_not_fit_the_box_uses_gloo(launcher, bed):
    bed.one_armed(2).attach().serve().add_job(2).fill_pool()
    outputs = launcher.run(bed, "failures.more_groups_than_fit", 2, **MAY_FALL_BACK)
    assert "the group of ranks [0, 1]" in the_one_warning(outputs)


def test_a_killed_rank_fails_backward(launcher, bed):
    launcher.run(ready(bed, 3), "failures.a_rank_is_killed", statuses={1: -signal.SIGKILL})


def test_host_names_that_resolve_as_in_real_clusters(launcher, bed, tmp_path):
    """To loopback, to an interface that the others cannot reach, and not at all."""
    ready(bed, 3)
    for host in bed.hosts[:2]:
        host.ip("link add other type veth peer name unplugged")
        host.ip("address add 192.0.2.1/24 dev other")
        host.ip("link set other up")
    master = f"{bed.hosts[0].addr} master"
    for own, meeting in (("127.0.1.1", "tcp://master:29500"), ("192.0.2.1", "tcp://master:29501"),
                         ("127.0.1.1", f"file://{tmp_path}/store")):
        hosts = [f"{own} node master", f"192.0.2.1 node\n{master}", master]
        launcher.run(bed, "failures.under_a_name_of_its_own", GLOO_SOCKET_IFNAME="",
                     MEETING=meeting, only={rank: {"HOSTS": one} for rank, one in enumerate(hosts)})


def test_an_interface_that_the_user_names_is_taken(launcher, box):
    launcher.run(box, "failures.refuse_to_connect", 1, GLOO_SOCKET_IFNAME="absent0")
