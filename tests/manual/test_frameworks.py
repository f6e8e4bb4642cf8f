"""Runs the recipes as they are written, and holds the table of frameworks to the tests."""

import ast
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from pages import PAGES, ROOT
from test_jobs import JOB, TORCH

# The sets of scripts/packages that make test installs from conda-forge.
SETS_OF_MAKE_TEST = {"torch"}
# These are in conda-forge's sets only because the frameworks need them.
NOT_FRAMEWORKS = {"python", "numpy"}
STEPS = 6

BEFORE = """
import json, os, sys, torch
from pathlib import Path
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
network = model = GPT2LMHeadModel(GPT2Config(
    vocab_size=64, n_positions=8, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0,
    resid_pdrop=0, embd_pdrop=0, attn_pdrop=0))
first = torch.nn.utils.parameters_to_vector(network.parameters()).detach()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def texts(count):
    return [{"input_ids": text, "labels": text} for text in torch.randint(64, (count, 8))]


# Each recipe makes six steps on two ranks: in three epochs, or with accelerate in one.
dataset = texts(32)
loader = torch.utils.data.DataLoader(texts(96) if %(name)r == "accelerate" else dataset, 8)
if %(name)r == "lightning":
    import lightning

    class Module(lightning.LightningModule):
        def training_step(self, batch, _):
            return self.network(**batch).loss

        def configure_optimizers(self):
            return optimizer

    module = Module()
    module.network = network
assert "pyweir" not in sys.modules
"""
AFTER = """
import pyweir.torch

stats = pyweir.torch.stats()
change = torch.nn.utils.parameters_to_vector(network.parameters()).detach() - first
Path(f"rank{torch.distributed.get_rank()}.json").write_text(
    json.dumps({"calls": stats and stats.calls, "change": change.tolist()}))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.mark.long
def test_frameworks(reader):
    """Through a box, whose own count shows that the gradients passed it."""
    python = Path(os.environ["WEIR_TORCH_PYTHON"])
    env = {**JOB, **TORCH, "PATH": f"{python.parent}:{reader.bed.env['PATH']}", "HF_HUB_OFFLINE": 1,
           "PYTHONPATH": reader.folder / "site", "WEIR_SHM": 0}
    reader.type("worker0", f"python -m pip install --no-index --no-deps -t site {ROOT}", **env)
    reader.serve()
    reader["box"].add_job(2, name="train")
    command = reader.block("torchrun")

    def train(name, recipe):
        reader.save("train.py", BEFORE % {"name": name} + recipe + AFTER)
        before = reader["box"].packets("contributions")
        reader.type("worker0", command, **env)
        one, other = (json.loads((reader.folder / f"rank{rank}.json").read_text())
                      for rank in range(2))
        assert one["change"] == other["change"], f"{name}: the ranks' weights differ"
        return one["change"], one["calls"], reader["box"].packets("contributions") - before

    for name in "transformers", "accelerate", "lightning":
        recipe = reader.block(f"from {name}")
        ours, calls, packets = train(name, recipe)
        assert calls > STEPS and packets > 2 * STEPS * 4 * len(ours) / 1500, name
        gloos, calls, packets = train(name, recipe.replace('"weir"', '"gloo"'))
        assert not calls and not packets, name
        largest = max(map(abs, gloos))
        assert largest and ours == pytest.approx(gloos, abs=largest / 100), name


def table():
    text = PAGES["frameworks"].path.read_text().split("|---|\n")[1].split("\n\n")[0]
    return [[cell.strip().replace("`", "") for cell in line.strip("|").split("|")]
            for line in text.splitlines()]


def listed_packages():
    lines = (ROOT / "scripts/packages").read_text().splitlines()
    return [line.split() for line in lines if line and not line.startswith("#")]


def conda_sets():
    """The set that has each package and version."""
    return {re.match(r"([\w-]+)=?(\d+\.\d+|)", spec).groups(): name
            for name, spec, source in listed_packages() if source == "conda-forge"}


def marks_of(test):
    """Those on a function, and on its file. Fails if there is no such test."""
    path, name = test.split("::")
    tree = ast.parse((ROOT / path).read_text())
    (function,) = [node for node in tree.body if getattr(node, "name", None) == name]
    on_file = [node for node in tree.body if ast.unparse(node).startswith("pytestmark")]
    return re.findall(r"^(?:pytestmark.*)?pytest\.mark\.(\w+)",
                      "\n".join(map(ast.unparse, on_file + function.decorator_list)), re.M)


@pytest.mark.parametrize("framework, version, package, test, target", table())
def test_a_row_is_backed_by_its_test(framework, version, package, test, target):
    marks = marks_of(test)
    is_in_make_test = "long" not in marks and not test.startswith("tests/install/")
    source, _, name = package.partition(" ")
    if source == "conda-forge":
        is_in_make_test &= conda_sets()[name, version] in SETS_OF_MAKE_TEST
    elif source == "Debian":
        assert name in [listed for _, listed, _ in listed_packages()]
        # The versions are Debian 12's. Only make test-full installs some of the packages.
        if "bookworm" in Path("/etc/os-release").read_text():
            found = subprocess.run(["dpkg-query", "-Wf", "${Version}", name], text=True,
                                   capture_output=True).stdout
            if found or is_in_make_test:
                assert re.match(rf"(\d+:)?{re.escape(version)}(?!\d)", found), found
        # Debian's Python gets only a few of the tests that take a Python from WEIR_TORCH_PYTHON.
        if name in ("python3-torch", "python3-numpy"):
            is_in_make_test &= "oldest_torch" in marks
    else:
        assert package.startswith("None"), "a test that runs no package must say so"
    assert target == ("make test" if is_in_make_test else "make test-full")


def test_every_installed_framework_has_a_row():
    rows = {(package.removeprefix("conda-forge "), version) for _, version, package, *_ in table()}
    assert {one for one in conda_sets() if one[0] not in NOT_FRAMEWORKS} <= rows
