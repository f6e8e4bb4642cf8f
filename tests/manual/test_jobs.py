"""Follows the pages about allreduce."""

import re

import pytest

from programs import JOINING, RANK_C, RANK_PYTHON, build
from testbed import PATIENCE, ROOT

JOB = {"WEIR_ADDR": "box", "WEIR_JOB": "train", "WEIR_KEY_FILE": "job.key"}
BENCH = "weir bench allreduce -b 64K -e 64K -n 1"
# The page asks for the first two on Debian's torchrun.
TORCH = {"PET_REDIRECTS": 1, "PET_TEE": 1, "PET_MONITOR_INTERVAL": 0.1,
         "WEIR_FALLBACK": 0, "WEIR_JOIN_TIMEOUT": f"{PATIENCE}s"}


def assert_same_weights(outputs, count):
    first, *others = [re.findall(r"weights (\S+)", output) for output in outputs]
    assert len(first) == count and all(other == first for other in others), outputs


def test_allreduce(reader):
    reader.run("box", "job add")
    reader.save("sum.c", reader.block("int main"))
    reader.run("worker0", "cc ")
    assert reader.on_workers(8, reader.block("./sum"), "RANK=0") == [
        f"rank {rank}: 8\n" for rank in range(8)]


def test_one_host(reader):
    reader.skip("pip install", "test_pyweir_package.py installs it, in a folder of its own")
    body = """
network, _ = new_network()
model = DistributedDataParallel(network)
loss_of(model, 0).backward()
assert pyweir.torch.stats().calls
report(network)
"""
    reader.save("train.py", RANK_PYTHON % {"joining": JOINING, "body": body})
    output = reader.run("worker0", "torchrun", ("node 4", "node 2"), **TORCH)
    assert len(weights := re.findall(r"weights (\S+)", output)) == 2 and len(set(weights)) == 1

    build(reader, "sum", RANK_C % {"head": "", "body": """
    weir_allreduce(comm, &rank, &rank, 1, WEIR_I32, WEIR_SUM);
    printf("%d ", rank);"""})
    assert reader.run("worker0", "./sum") == "6 " * 4

    reader.save("sum.py", "import numpy as np\nfrom mpi4py import MPI\n"
                "MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, np.ones(9, np.float32))")
    output = reader.run("worker0", "mpirun", WEIR_MPI_SUMMARY=1, WEIR_MPI_ALL=1,
                        WEIR_JOIN_TIMEOUT=f"{PATIENCE}s",
                        OMPI_ALLOW_RUN_AS_ROOT=1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1,
                        OMPI_MCA_rmaps_base_oversubscribe=1)
    assert re.search(r"MPI_Allreduce +2 +0", output), output


def test_performance(reader):
    reader.skip("make bench", "it is slow; tests/scripts tries the benchmarks with --quick")
    reader.skip("Contest(", "it is two lines of the benchmarks' own source")
    reader.serve_job()
    table, _ = reader.on_workers(2, reader.block("weir bench", ("-e 64M", "-e 1M")))
    columns = re.findall(r"^\| `(\w+)` \|", reader.page.path.read_text().split("own cluster")[1],
                         re.M)
    assert columns and all(column.replace("_", " ") in table.lower().replace("_", " ")
                           for column in columns)


@pytest.mark.parametrize("reader", ["launches", "precision", "environment"], indirect=True)
def test_a_page_that_opens_with_a_benchmark(reader):
    reader.serve_job()
    text = reader.block("weir bench")
    reader.on_workers(2, text, "RANK=0" if "RANK=0" in text else None, **JOB)
    assert reader["box"].job()["calls"]


def test_doctor(reader):
    """The page shows what is found on a NIC with native XDP."""
    reader["box"].weir("attach", "eth0", "--mode", "native")
    reader.serve_job()
    reader["box"].run("ethtool", "-K", "eth0", "gro", "off")
    assert reader.run("box", "doctor eth0").count(reader.block("fix: ").strip()) == 1
    assert "takes the key for job train" in reader.run("worker0", "--job train")
    measured = reader.run("worker0", "--measure", ("--measure", "--measure --time 1ms"))
    shown = reader.block("this_host")
    for phrase in "this host: weir ", "batches: ", "sums right", "other modes: ":
        assert phrase in shown and phrase in measured


def test_tenants(reader):
    reader.serve()
    reader.run("box", "tenant add")
    reader.on_workers(2, reader.block("export") + BENCH, SLURM_JOB_ID=77)
    assert reader["box"].job()["name"] == "vision/77"


def test_scaling(reader):
    boxes = "box-a", "box-b", "box-c"
    for name in boxes:
        reader.serve_job(name)
    reader.on_workers(2, reader.block("WEIR_THREADS=") + reader.block("WEIR_ADDR=") + BENCH, **JOB)
    for name in boxes:
        assert reader[name].job()["bytes"]
        reader[name].weir("job", "del", "train")

    reader.run("box-a", "job add")
    reader.run("box-b", "--parent")
    reader.on_workers(2, BENCH, **{**JOB, "WEIR_ADDR": "box-b"})
    assert reader["box-a"].job()["bytes"]


def test_placement(reader):
    assert reader.block("[box") == (ROOT / "docs/clusters/two-racks.ini").read_text()
    command, output = reader.block("$ weir").split("\n", 1)
    assert reader.type("client", command[2:]) == output


def test_stragglers(reader):
    reader.serve()
    reader.run("box", "--quorum")
    head = """
        #define compute(step, gradient) (*gradient = step)
        #define apply(gradient) printf("%g ", *gradient)
    """
    body = "float gradient[1], out[1], gradients[3][1]; int steps = 3, count = 1, err;\n"
    body += reader.block("weir_catch_up")
    body += "for (int i = 0; i < 3; i++) *gradients[i] = 5;\n" + reader.block("_coded")
    build(reader, "late", RANK_C % {"head": head, "body": body + "if (!err) apply(out);"})
    assert reader.on_workers(8, "./late", **JOB) == ["0 1 2 5 "] * 8


def test_sparse(reader):
    reader.serve_job()
    reader.on_workers(2, reader.block("--density"), **JOB)
    reader.save("rows.py", "import numpy as np, pyweir\ncomm = pyweir.Communicator()\n" +
                reader.block("comm.allreduce_rows") + "print(ids, rows.shape); comm.close()")
    assert reader.on_workers(2, "python3 rows.py", **JOB) == ["[3 7] (2, 64)\n"] * 2

    head, body = reader.block("weir_rows_free").split("\n", 1)
    head += '\n#define apply(count, ids, values) printf("%zu %g", count, *(float *)values)'
    body = "size_t count = 1; uint64_t ids[] = { rank }; float gradients[64] = { 4 };" + body
    build(reader, "rows", RANK_C % {"head": head, "body": body})
    assert reader.on_workers(2, "./rows", **JOB) == ["2 2"] * 2


def test_pytorch(reader):
    reader.serve_job()
    reader.skip("pip install", "test_pyweir_package.py installs it, in a folder of its own")
    reader.skip("scripts/testbed up", "it is slow; test_torch_examples.py runs that example")
    body = """
from torch.distributed.algorithms.ddp_comm_hooks.powerSGD_hook import *
network, _ = new_network()
model = DistributedDataParallel(network)
model.register_comm_hook(PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook)
for step in range(steps):
    loss_of(model, step).backward()
report(network)
assert pyweir.torch.stats()
"""
    reader.save("train.py", RANK_PYTHON % {"joining": reader.block('group("weir")'), "body": body})
    assert_same_weights(reader.on_workers(2, reader.block("torchrun"), "--node_rank 0", **TORCH), 1)
    reader.skip('"nccl"', "it needs a GPU; tests/frameworks runs the hook beside Gloo")

    reader.save("average.py", reader.block("import numpy"))
    assert reader.on_workers(2, reader.block("average.py"), "RANK=0") == ["0.5 [0 1]\n"] * 2
    warning = reader.block("cannot use Weir's middlebox").replace("\n", " ")
    reader.save("job.key", "another")
    refusal = reader.type("worker0", f"! {BENCH} --rank 2 --size 3", **JOB)
    assert refusal.removeprefix("weir: ").strip() in warning


def test_pytorch_stragglers(reader):
    reader.serve()
    reader.run("box", "--quorum", ("--quorum 4", "--quorum 2"))
    body = f"""
network, optimizer = new_network()
{reader.block("quorum_hook")}
report(network)
network, optimizer = new_network()
{reader.block("CodedGradients")}
report(network)
"""
    reader.save("train.py", RANK_PYTHON % {"joining": JOINING, "body": body})
    assert_same_weights(reader.on_workers(3, "python3 train.py", MASTER_ADDR="worker0",
                                          MASTER_PORT=29500, **JOB, **TORCH), 2)


def test_mpi(reader):
    reader.skip("apt-get", "make test has installed those")
    reader.serve_job()
    reader.save("sum.py", reader.block("mpi4py"))
    hosts = " ".join(f"{host.name}={host.netns}" for host in reader.workers(4))
    # In place of ssh, and for hosts that share this machine's cores and memory.
    settings = {"plm_rsh_agent": ROOT / "tests/frameworks/mpi/agent", "plm_rsh_no_tree_spawn": 1,
                "rtc": "^hwloc", "pml": "ob1", "btl": "tcp,self", "mpi_yield_when_idle": 1,
                "hwloc_base_binding_policy": "none"}
    output = reader.run("worker0", "mpirun --host", MPI_HOSTS=hosts, OMPI_ALLOW_RUN_AS_ROOT=1,
                        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1, WEIR_JOIN_TIMEOUT=f"{PATIENCE}s",
                        **{f"OMPI_MCA_{name}": value for name, value in settings.items()})
    summary = reader.block("calls of all ranks")
    assert output.count("4.0") == 4 and all(line in output for line in summary.splitlines())
    assert summary.splitlines()[1] in reader.run("client", "testbed-mpirun")


def test_testbed(reader):
    reader.skip("make demo", "tests/scripts runs the demo")
    output = reader.run("client", "weir-train", ("weir-train", "weir-train --steps 20"),
                        ("weir-mix", "weir-mix --duration 1s"))
    assert "costly" in output and "is down" in output
    assert "1048576" in reader.run("client", "--form hosts")
    for command in reader.block("--boxes", ("--workers 8", "--workers 2")).splitlines():
        assert "boxes" in reader.type("client", f"{command}\nscripts/testbed down")
