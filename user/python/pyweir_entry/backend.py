"""Lets init_process_group() know the name "weir". From 2.5 on, every "import torch" runs this."""

import importlib
import sys
from typing import Any


class _Plugins(dict[str, Any]):
    """PyTorch's table of other people's backends, whose keys() leave out Weir.

    If that has any key, 2.13 gives a group such as "cpu:gloo" no default backend.
    """

    def keys(self) -> Any:
        return {name: None for name in self if name != "WEIR"}.keys()


def hide_from_other_groups(backends: Any) -> None:
    """backends is torch.distributed.Backend."""
    backends._plugins = _Plugins(backends._plugins.items())


def register() -> None:
    """PyTorch turns any exception here into a failure of "import torch", so none may escape."""
    try:
        dist = sys.modules["torch"].distributed
        if dist.is_available() and not hasattr(dist.Backend, "WEIR"):
            hide_from_other_groups(dist.Backend)
            dist.Backend.register_backend("weir", _load_and_create, extended_api=True,
                                          devices=["cpu", "cuda"])
    except Exception as error:
        print(f"pyweir: cannot add the backend weir to this PyTorch: {error!r}", file=sys.stderr)


def _load_and_create(*arguments: Any) -> Any:
    """The import registers the real function in this one's place."""
    importlib.import_module("pyweir.torch")
    return sys.modules["torch"].distributed.Backend._plugins["WEIR"].creator_fn(*arguments)
