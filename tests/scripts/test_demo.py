"""scripts/demo."""

import os
import re
import signal

import pytest

from shell import BUILD, PATIENCE, SCRIPTS, read_until, stand_in

DEMO = SCRIPTS / "demo"


def test_demo(shell):
    out = shell.run(DEMO).stdout
    accuracies = re.search(r"Test accuracy: ([\d.]+)% on 4 ranks .* ([\d.]+)% in one", out)
    assert min(map(float, accuracies.groups())) >= 80
    queues = [[int(count) for count in row]
              for row in re.findall(r"^ +[\d.]+:\d+ +(\d+) +(\d+)$", out, re.M)]
    assert len(queues) == 4
    # On a busy machine a queue may fall silent, and its requests then rightly go to the other.
    (cheap, stray_costly), (stray_cheap, costly) = queues[2:]
    assert cheap > 3 * stray_cheap and costly > 3 * stray_costly
    assert '"name":"train"' in out and "null" not in out
    assert "scripts/testbed up" in out
    shell.assert_nothing_left()


@pytest.mark.parametrize("cue, send, number", [
    ("worker0: step", os.killpg, signal.SIGINT),
    ("weir-train --steps", os.kill, signal.SIGTERM),
], ids=["ctrl-c", "kill"])
def test_interrupted_demo(shell, cue, send, number):
    demo = shell.start(DEMO)
    read_until(demo.stdout.fileno(), cue)
    send(demo.pid, number)
    demo.communicate(timeout=PATIENCE)
    assert demo.returncode == 128 + number
    shell.assert_nothing_left()


@pytest.mark.parametrize("trainer, complaint", [
    ('[[ $RANK != 0 ]] || echo "test accuracy: 79.99%"; echo "weights: 1"', "under 80%"),
    ('[[ $RANK != 0 ]] || echo "test accuracy: 90.00%"; echo "weights: $((RANK / 3))"', "differ"),
    ("[[ $RANK != 2 ]] || exit 3; sleep 1000", "failed on worker2"),
], ids=["accuracy", "weights", "crash"])
def test_demo_fails_with_its_training(shell, tmp_path, trainer, complaint):
    for program in "weir", "weir-mix":
        (tmp_path / program).symlink_to(BUILD / program)
    stand_in(tmp_path, "weir-train", trainer)
    assert complaint in shell.run(DEMO, status=1, WEIR_BUILD=str(tmp_path)).stderr
    shell.assert_nothing_left()
