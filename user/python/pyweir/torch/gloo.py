"""Connects a group's ranks through Gloo, at addresses that they can reach.

Left to itself, Gloo listens at the address that the host's name resolves to. In many clusters that
is 127.0.1.1, or is on a network that the other ranks are not on, or does not exist.
"""

import os
import socket
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import torch
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, TCPStore

from .compat import c10d
from .work import wait_for_gloo

# Connecting a UDP socket only looks up the route, and sends nothing to this port.
_ANY_PORT = 9


class _Route(NamedTuple):
    source: str
    leaves_host: bool


def own_address(options: Any) -> str | None:
    """Where this rank is to listen, or None to leave it to Gloo. All ranks call this together."""
    master = _host_of(options.store)
    route = _route_to(master) or _route_to(_box()) or _route_to(os.environ.get("MASTER_ADDR"))
    addresses = PrefixStore("address", options.store)
    addresses.set(str(options.group_rank), route.source if route and route.leaves_host else "")
    if os.environ.get("GLOO_SOCKET_IFNAME"):
        return None
    if route and route.leaves_host:
        return route.source
    # This is the master's host or the box's, so it takes the interface that reaches another host.
    for rank in range(options.group_size):
        if to_peer := _route_to(addresses.get(str(rank)).decode()):
            return to_peer.source
    return route.source if route and master else None


def connect(kind: Any, options: Any, use: str, address: str | None) -> Any:
    """Makes a ProcessGroupGloo, or its subclass kind. use tells apart those of one group."""
    who = PrefixStore(f"gloo-{use}", options.store), options.group_rank, options.group_size
    try:
        if not address:
            return kind(*who, timeout=options.timeout)
        settings = c10d.ProcessGroupGloo._Options()
        settings._timeout = options.timeout
        settings._devices = [c10d.ProcessGroupGloo.create_device(hostname=address)]
        return kind(*who, settings)
    except RuntimeError as error:
        where = address or os.environ.get("GLOO_SOCKET_IFNAME") or "the address of its host's name"
        raise type(error)(
            f"weir: rank {options.group_rank}, on {where}, cannot connect to the other ranks; if "
            "they are all running, set GLOO_SOCKET_IFNAME on each to an interface that reaches the "
            f"others. Gloo says: {error}") from None


def gather(gloo: Any, own: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(own) for _ in range(gloo.size())]
    wait_for_gloo(gloo.allgather([parts], [own]))
    return parts


def _host_of(store: Any) -> str | None:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "host") if isinstance(store, TCPStore) else None


def _box() -> str | None:
    first = os.environ.get("WEIR_ADDR", "").split(",")[0]
    try:
        return urlsplit(f"//{first}").hostname
    except ValueError:
        return None  # libweir says what is wrong with it


def _route_to(host: str | None) -> _Route | None:
    try:
        found = socket.getaddrinfo(host, _ANY_PORT, type=socket.SOCK_DGRAM) if host else []
    except (OSError, UnicodeError):
        return None
    for family, kind, _, _, target in found:
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(target)
                source = probe.getsockname()[0]
        except OSError:
            continue
        return _Route(source, source != target[0] and not ip_address(source).is_loopback)
    return None
