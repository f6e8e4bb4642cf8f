"""The weir command: its help, its output, and what it says when it cannot do something."""

import json
import re

from boxes import snapshot
from services import Raw
from testbed import PATIENCE, WEIR, wait_until

BAD_COMMANDS = [
    (2, "no command", ""),
    (2, "unknown command 'job frob'", "job frob"),
    (2, "unknown option --frob", "status --frob"),
    (2, "unknown option --rank. Did you mean '--ranks'", "job add j --rank 2"),
    (2, "unknown option --rank. Did you mean '--ranks'", "job add j --rank=2"),
    (2, "unknown option --al. Did you mean '--all'", "detach --al"),
    (2, "--all=1 takes no value", "detach --all=1"),
    (2, "unexpected argument", "status now"),
    (2, "either interfaces or --all", "detach"),
    (2, "auto, native, generic, offload", "attach port0 --mode fast"),
    (1, "already there in native mode", "attach port0 --mode generic"),
    (1, "not attached to lo", "detach port0 lo"),
    (1, "already running", "serve"),
    (2, "--ranks is required", "job add new"),
    (2, "from 1 to 65535", "job add new --ranks 65536"),
    (2, "from 1 to 65535", "job add new --ranks=-1"),
    (2, "from 2 to 4096", "job add new --ranks 2 --slots 4097"),
    (2, "needs a value", "job add new --key k --ranks"),
    (2, "cannot name a job", "job add a/b --ranks 2"),
    (2, "only one of", "job add new --ranks 2 --key k --key-file /dev/null"),
    (2, "such as 20ms", "job add new --ranks 2 --lease 5"),
    (1, "is empty", "job add new --ranks 2 --key-file /dev/null"),
    (1, "No such file", "job add new --ranks 2 --key-file /nonexistent"),
    (1, "already exists", "job add job --ranks 2"),
    (1, "no job 'new'", "job del new"),
    (2, "HOST:PORT", "service add new --listen 198.18.1.254 --protocol memcached"),
    (2, "never sees", "service add new --listen 127.0.0.1:5 --protocol memcached"),
    (2, "no IPv4 address", "service add new --listen 198.18.1:5 --protocol memcached"),
    (1, "not an address of this host", "service add new --listen 0.0.0.0:5 --protocol memcached"),
    (1, "not an address of this", "service add new --listen 198.18.1.9:5 --protocol memcached"),
    (1, "'raw' already listens", "service add new --listen 198.18.2.254:5000 --protocol memcached"),
    (1, "aggregation port", "service add new --listen 198.18.2.254:9347 --protocol memcached"),
    (1, "already exists", "service add raw --listen 198.18.2.254:5 --protocol memcached"),
    (2, "--type-at is required", "service add new --listen 198.18.1.254:5 --protocol raw"),
    (2, "LEN from 1 to 8",
     "service add new --listen 198.18.1.254:5 --protocol raw --type-at 0:9 --id-at 9:2"),
    (2, "overlap",
     "service add new --listen 198.18.1.254:5 --protocol raw --type-at 0:2 --id-at 1:2"),
    (1, "no service 'new'", "backend add new 198.18.1.1:1"),
    (2, "starts with the lower", "backend add raw 198.18.1.1:9-8"),
    (1, "only 1022 are free", "backend add raw 198.18.1.1:1-2000"),
    (1, "no route", "backend add raw 198.19.0.1:1"),
    (1, "cannot have both", "backend add raw 198.18.1.254:1"),
    (1, "both servers and receive queues", "backend add raw rx:0-3"),
    (1, "IP version", "backend add raw [fd57::1]:1"),
    (1, "198.18.1.1:6002 is no queue", "backend del raw 198.18.1.1:6000-6002"),
    (2, "numbers up to 255", "group add raw g --types 1,256 --queues 198.18.1.1:6000"),
    (1, "is no queue", "group add raw g --types 1 --queues 198.18.1.1:7"),
    (2, "sizes start at 4", "bench allreduce -b 2M -e 1M"),
]


def test_bad_commands_say_why_and_change_nothing(bed):
    Raw(bed.port_per_host(2).attach().serve().add_job(2), *bed.hosts)
    wait_until(lambda: bed.ask("status")["interfaces"][0]["results"] == "merged", "the controller")
    before = snapshot(bed)
    for status, cause, line in BAD_COMMANDS:
        text = bed.weir(*line.split(), status=status)
        assert text.stderr.startswith("weir: ") and cause in text.stderr and not text.stdout, line
        assert cause in json.loads(bed.weir("--json", *line.split(), status=status).stdout)["error"]
    assert snapshot(bed) == before


def test_every_command_has_help_and_prints_text_and_json(sites):
    site = sites.port_per_host(2)
    Raw(site.add_job(2), *site.hosts).echo()
    commands = re.findall(r"(?m)^  ([a-z]+(?: [a-z]+)?)\b", site.weir("--help").stdout)
    assert len(commands) >= 19
    for command in commands:
        assert site.weir(*command.split(), "--help").stdout.startswith(f"Usage: weir {command}")
    for words, mention in [("status", "port1"), ("job list", "idle"), ("service list", "1:4"),
                           ("backend list", "active"), ("group list raw", "default"),
                           ("--version", "0.1")]:
        assert mention in site.weir(*words.split()).stdout
        assert mention in json.dumps(site.ask(*words.split()))


def test_commands_at_once_keep_the_state_whole(bed):
    bed.port_per_host(4)
    for batch in [[("attach", port) for port in bed.ports],
                  [("job", "add", f"j{i}", "--ranks", 2) for i in range(8)]]:
        running = [bed.box.start(WEIR, *words) for words in batch]
        assert [process.wait(timeout=PATIENCE) for process in running] == [0] * len(batch)
    status = bed.ask("status")
    assert len(status["interfaces"]) == 4 and len(status["jobs"]) == 8


def test_notes_say_what_is_amiss(bed):
    server, client = bed.port_per_host(2).attach().hosts
    Raw(bed, server, client)
    bed.box.udp(53)
    assert "uses that UDP port" in bed.ask("service", "add", "clash", "--protocol", "memcached",
                                           "--listen", f"{client.box_addr}:53")["notes"][0]
    client.run("ethtool", "-K", "eth0", "gro", "off")
    assert "port1 has GRO off" in bed.ask("status")["notes"][0]
    bed.weir("detach", "port0")
    assert bed.list("backend")[0]["state"] == "unreachable"
