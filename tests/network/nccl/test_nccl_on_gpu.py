"""Real NCCL through the plugin. The checks are in a program of their own, which needs no pytest."""

import subprocess
from pathlib import Path

import pytest

from testbed import BUILD

ON_GPU = Path(__file__).with_name("on_gpu")


@pytest.mark.unsanitized
@pytest.mark.parametrize("check", ["collnet", "network", "fallback"])
def test_real_nccl(check, monkeypatch):
    monkeypatch.setenv("WEIR_BUILD", str(BUILD))
    if subprocess.call([ON_GPU, "--possible"]):
        pytest.skip("needs a GPU and NCCL")
    subprocess.run([ON_GPU, check], check=True)
