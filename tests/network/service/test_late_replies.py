"""A slow reply reaches its own client or nobody, however many requests pass it."""

import struct
import time

import pytest

from dns_mock import A, query, response
from services import Echo


@pytest.fixture
def site(sites):
    return sites.port_per_host(2)


def test_a_resolvers_slow_answers_all_arrive(site):
    echo = Echo(site, "dns")
    slow = [(echo.client(), query(f"slow{number}.test", A)) for number in range(10)]
    held = [echo.hold(*pair) for pair in slow]
    # For three seconds, and more than twice the requests that the smallest table holds.
    for _ in range(30):
        echo.pass_by(query("quick.test", A), response, 300)
        time.sleep(0.1)
    for (client, request), (datagram, sender) in zip(slow, held):
        echo.queue.sendto(response(datagram), sender)
        assert client.recv(2000) == response(request)
    assert not site.drops()


@pytest.mark.parametrize("options, capacity", [((), 4096), (("--requests", "5000"), 8192)])
def test_the_table_holds_as_many_as_it_was_given(site, options, capacity):
    echo = Echo(site, "raw", "--type-at", "0:1", "--id-at", "1:2", "--timeout", "10min", *options)
    held = [echo.hold(echo.quick, struct.pack("!BH", 0, number)) for number in range(capacity)]
    echo.quick.send(b"\0id")
    for number in range(0, capacity, 97):
        echo.queue.sendto(*held[number])
        assert echo.quick.recv(2000) == struct.pack("!BH", 0, number)
    assert site.drops() == {"table_full": 1}


def test_a_short_id_is_not_reused_while_its_reply_may_come(site):
    echo = Echo(site, "raw", "--type-at", "0:1", "--id-at", "1:1")
    slow = echo.client()
    datagram, sender = echo.hold(slow, b"\0xslow")
    time.sleep(2.1)  # A request is forgotten after 2 s.

    def never_its_ticket(taken):
        assert (datagram[1], sender) not in [(other[1], source) for other, source in taken]

    echo.pass_by(b"\0yquick", bytes, 25000, never_its_ticket)
    echo.queue.sendto(datagram, sender)
    echo.pass_by(b"\0yquick", bytes, Echo.BURST)
    assert site.drops() == {"unknown_reply": 1}


def test_a_reply_counts_only_from_its_queues_interface(site):
    echo = Echo(site, "dns")
    request = query("www.test", A)
    datagram, sender = echo.hold(echo.quick, request)
    # The client's host has the server's address too, as when a network is misconfigured.
    echo.host.ip(f"addr add {echo.server.addr}/32 dev eth0",
                 f"route add {sender[0]} via {echo.host.box_addr} src {echo.server.addr}")
    echo.host.udp(6000).sendto(response(datagram) + b"other", sender)
    echo.queue.sendto(response(datagram), sender)
    assert echo.quick.recv(2000) == response(request)
    assert site.drops() == {"wrong_interface": 1}
