"""Wraps one of PyTorch's functions, even for a program that has already imported it by name."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from .compat import untraced


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """wrapper gets the original and then its arguments. An older PyTorch may have no original."""
    if not (original := getattr(owner, name, None)):
        return
    inner = inspect.unwrap(original)
    if isinstance(owner, ModuleType) and isinstance(inner, FunctionType) and not inner.__closure__:
        _replace_code(inner, wrapper)
        return
    replacement = functools.wraps(original)(untraced(functools.partial(wrapper, original)))
    setattr(owner, name, replacement)  # a method is looked up at each call
    if isinstance(owner, ModuleType):
        _replace_in_modules(original, replacement)


def _replace_code(function: FunctionType, wrapper: Callable[..., Any]) -> None:
    """It stays the same object, so every name for it leads to the wrapper."""
    def forward(*arguments: Any, _weir_wrapper: Any, **named: Any) -> Any:
        return _weir_wrapper(*arguments, **named)

    original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    setattr(function, "__signature__", inspect.signature(function))
    # The new code gets the old one's globals, so only a default can give it the wrapper.
    function.__kwdefaults__ = {"_weir_wrapper": untraced(functools.partial(wrapper, original))}
    function.__code__ = forward.__code__


def _replace_in_modules(original: Any, replacement: Any) -> None:
    """A function in C++ has no code to replace."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:  # any other kind may load something when it is looked at
            names = vars(module)
            names.update({name: replacement for name, value in names.copy().items()
                          if value is original})
