"""PyTorch's own DistributedTest, from the installed package: runs the test that TEST names.

The backend is added to those that the tests take to have DDP, subgroups and so on.
"""

import os
import sys
import time
import unittest
from pathlib import Path
from types import SimpleNamespace

import torch.distributed as dist

from common import own_rank, skip
from groups import init

PATIENCE = 60

os.environ.update(BACKEND="weir", WORLD_SIZE="3")
# The tests derive from this package's TestCase, but use nothing that it adds to unittest's.
sys.modules.setdefault("expecttest", unittest)

from torch.testing._internal import common_distributed  # noqa: E402

for backends in common_distributed.DistTestCases.backend_feature.values():
    if "gloo" in backends:
        backends.add("weir")

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class Tests(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def list_tests():
    """Those that are not skipped from the start."""
    for name in unittest.TestLoader().getTestCaseNames(Tests):
        if not getattr(getattr(Tests, name), "__unittest_skip__", False):
            print(name)


def run():
    scratch = Path(os.environ["SCRATCH"])
    for name in "barrier", "test_dir":
        (scratch / name).mkdir(exist_ok=True)
    os.environ["TEMP_DIR"] = str(scratch)
    distributed_test.INIT_METHOD = f"file://{scratch}/again"
    test = Tests(os.environ["TEST"])
    test.rank, test.file_name = own_rank(), str(scratch / "store")
    init()
    # Their barrier sleeps for a tenth of a second each time that it looks.
    distributed_test.time = SimpleNamespace(
        time=time.time, sleep=lambda seconds: time.sleep(0.01 if seconds == 0.1 else seconds))
    test._barrier(timeout=PATIENCE)
    try:
        getattr(test, os.environ["TEST"])()
    except unittest.SkipTest as reason:
        skip(str(reason))
    except SystemExit as end:
        skip(next(one.message for one in common_distributed.TEST_SKIPS.values()
                  if one.exit_code == end.code))
    test._barrier(timeout=PATIENCE)
    dist.destroy_process_group()
