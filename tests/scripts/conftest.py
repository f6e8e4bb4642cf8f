import pytest

from shell import Shell


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "bin").mkdir()
    one = Shell(tmp_path / "bin")
    yield one
    one.close()
