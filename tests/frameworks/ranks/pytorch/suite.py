"""PyTorch's own DistributedTest, from the installed package: runs the test that TEST names.

The tests are chosen as for Gloo on the CPU, and then run on Weir.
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

os.environ.update(BACKEND="gloo", WORLD_SIZE="3", INIT_METHOD="file://")
# The tests derive from this package's TestCase, but use nothing that it adds to unittest's.
sys.modules.setdefault("expecttest", unittest)

from torch.testing._internal import common_distributed  # noqa: E402

for backends in common_distributed.DistTestCases.backend_feature.values():
    if "gloo" in backends:
        backends.add("weir")
common_distributed.skip_if_no_gpu = unittest.skip("needs a GPU")
common_distributed.skip_if_lt_x_gpu = lambda *_, **__: unittest.skip("needs a GPU")
# That asks for eight ranks, where the tests use only ranks 1 and 2.
common_distributed.skip_if_small_worldsize = lambda test: test

from torch.testing._internal.distributed import distributed_test  # noqa: E402

os.environ["BACKEND"] = distributed_test.BACKEND = "weir"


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
    if os.environ["TEST"].startswith("test_accumulate_gradients_no_sync"):
        distributed_test.BACKEND = "gloo"  # by that name, these choose a model on the CPU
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
