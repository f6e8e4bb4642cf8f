"""Follows the deployment guides, and runs what they take from contrib/."""

import json
from pathlib import Path

import pytest

from pods import Manifest
from programs import JOINING, RANK_PYTHON
from traffic import cache_traffic
from test_jobs import TORCH, assert_same_weights
from test_services import assert_cache_answers, start_load, wait_for_port
from testbed import KEY

CONFIG = "/etc/weir/weir.ini"
NO_CLUSTER = "there is no cluster; the manifests' containers have tests of their own"
FIREWALL = """table inet wall { chain in { type filter hook input priority 0; policy drop
    ct state established,related accept; %s; }; }"""
TRAIN = RANK_PYTHON % {"joining": JOINING, "body": """
network, _ = new_network()
model = DistributedDataParallel(network)
loss_of(model, 0).backward()
report(network)
# Only a large call reaches every box.
dist.all_reduce(torch.ones(1 << 20))
"""}


def busy_jobs(reader, name):
    jobs = json.loads(reader.type(name, "weir job list --json"))["jobs"]
    return {job["name"] for job in jobs if job["bytes"]}


def test_deploy_training(reader):
    reader.save("cluster.ini", reader.block("[switch"))
    plan = reader.run("client", "weir plan")
    assert "form: hosts and boxes" in plan and "faster: weir" in plan

    reader.run("worker0", "urandom")
    reader.save(CONFIG, reader.block("[tenant"))
    starting, with_box = reader.block("systemctl enable"), reader.block("WEIR_ADDR=box")
    check = reader.block("weir bench", ("16M -e 16M", "1M -e 1M"))
    for name in "box", "standby":
        reader[name].nft(FIREWALL % "udp dport 9347 accept")
        reader.type(name, starting)
    for worker in reader.workers(2):
        worker.nft(FIREWALL % "meta l4proto tcp accept")
    for findings in reader.on_workers(2, with_box + reader.block("WEIR_STANDBY") + check):
        assert "boxes only" in findings
        assert findings.count("takes the key") == 2, "at the box and the standby"

    for worker in reader.workers(2):
        worker.nft("add rule inet wall in udp dport 9347 accept")
        worker.env["WEIR_PIN_DIR"] = Path(reader.bed.bpffs, worker.name)
        reader.type(worker.name, starting)
    assert all("hosts only" in findings for findings in reader.on_workers(2, check))
    assert all("hosts and boxes" in findings for findings in reader.on_workers(2, with_box + check))

    reader.save("train.py", TRAIN)
    nodes = " ".join(f"{host.name}={host.netns}" for host in reader.workers(2))
    output = reader.run("worker0", "sbatch", NODES=nodes, **TORCH)
    assert output.count("weights") == 2
    assert busy_jobs(reader, "worker0") == {"vision/check", "vision/4711"}
    assert "vision/4711" in busy_jobs(reader, "worker1") - busy_jobs(reader, "box")
    reader.skip("train.yaml", NO_CLUSTER)
    reader.skip("box.yaml", NO_CLUSTER)


def test_deploy_service(reader):
    reader.run("server", "memcached -u")
    wait_for_port(reader["server"], 11214)
    config = reader.block("listen = 10.0.0.1")
    reader.save(CONFIG, config)
    enable, plan, switch, drain, undo = map(reader.block, [
        "systemctl enable", "weir plan", "systemctl reload", "backend drain", "service set"])
    removal = reader.block("weir detach")

    def roll_out(name, addr):
        reader.type(name, enable)
        assert_cache_answers(reader, addr)
        with cache_traffic(reader["client"], addr) as traffic:
            for step, policy in (switch, "auto"), (drain, "auto"), (undo, "hash"):
                reader.type(name, step)
                status = json.loads(reader.type(name, "weir status --json"))
                assert status["services"][0]["policy"] == policy
                traffic.flow()

    roll_out("box", "10.0.0.1")
    start_load(reader, "10.0.0.1")
    assert "auto" in reader.type("box", plan)
    reader.type("client", "kill $(<load.pid)")
    reader.type("box", removal)
    assert_cache_answers(reader, "10.0.0.5")

    (listen,) = [code for code in reader.page.code if code.startswith("listen =")]
    reader.save(CONFIG, config.replace("listen = 10.0.0.1:11211", listen))
    roll_out("server", "10.0.0.5")
    reader.type("server", removal.split("\n", 1)[1])
    assert_cache_answers(reader, "10.0.0.5")
    reader.skip("cache.yaml", NO_CLUSTER)
    reader.skip("detach.yaml", NO_CLUSTER)


@pytest.mark.parametrize("has_box", [False, True])
def test_the_manifests_for_training(network, has_box):
    secrets = {"weir-keys": {"vision.key": KEY}}
    if has_box:
        Manifest(network, "box.yaml", secrets).serve(network["box"])
    job = Manifest(network, "train.yaml", secrets, [("# - {name", "- {name")] * has_box)
    assert job.others["Service", job.pod["subdomain"]]["spec"]["clusterIP"] == "None"
    with Path("/etc/hosts").open("a") as names:
        print(network["worker0"].addr, "train-0." + job.pod["subdomain"], file=names)
    network.save("train.py", TRAIN)
    assert_same_weights(job.run(network.workers(2), **TORCH), 1)
    assert not has_box or network["box"].job()["bytes"]


def test_the_manifests_for_a_cache(network):
    server = network["server"]
    Manifest(network, "cache.yaml").serve(server)
    wait_for_port(server, 11214)
    assert_cache_answers(network, server.addr)
    queues = json.loads(network.type("server", "weir backend list --json"))["backends"]
    assert len(queues) == 4 and sum(queue["requests"] for queue in queues) == 2

    Manifest(network, "detach.yaml").run([server])
    assert "xdp" not in server.run("ip", "link").stdout
    assert_cache_answers(network, server.addr)
