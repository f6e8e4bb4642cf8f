import pytest


@pytest.fixture
def attach_mode():
    """Services need XDP, so this spares each test the change from TC and back."""
    return "native"
