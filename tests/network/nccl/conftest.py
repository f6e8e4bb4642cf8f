"""The NCCL plugin's tests. With no GPU, tools load it and make the calls of NCCL's proxy."""

import pytest

from testbed import BUILD


@pytest.fixture
def nccl(tmp_path):
    """The variables that those tools need."""
    return {"NCCL_NET_PLUGIN": BUILD / "libnccl-net-weir.so", "HANDLES": tmp_path}
