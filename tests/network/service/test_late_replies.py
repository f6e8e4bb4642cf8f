"""A slow reply reaches its own client or nobody, however many requests pass it."""

import select
import struct

import pytest

from services import Client
from test_dns import A, query

BURST = 50


class Echo:
    """A service with one queue, which answers at once what the test does not hold back."""

    def __init__(self, bed, *options):
        self.server, self.host = bed.port_per_host(2).attach().hosts
        self.queue = self.server.udp(6000)
        bed.weir("service", "add", "echo", "--listen", bed.endpoint(self.host.box_addr, 7000),
                 *options)
        bed.weir("backend", "add", "echo", bed.endpoint(self.server.addr, 6000))
        self.quick = self.client()

    def client(self):
        return Client(self.host, 7000).sock

    def hold(self, client, request):
        client.send(request)
        return self.queue.recvfrom(2000)

    def pass_by(self, request, reply_to, count, meanwhile=lambda taken: None):
        for _ in range(count // BURST):
            for _ in range(BURST):
                self.quick.send(request)
            taken = [self.queue.recvfrom(2000) for _ in range(BURST)]
            meanwhile(taken)
            for datagram, sender in taken:
                self.queue.sendto(reply_to(datagram), sender)
            for _ in range(BURST):
                assert self.quick.recv(2000) == reply_to(request)


def response(request):
    return request[:2] + b"\x84" + request[3:]


def test_a_resolvers_slow_answers_all_arrive(bed):
    echo = Echo(bed, "--protocol", "dns")
    slow = [(echo.client(), query(f"slow{number}.test", A)) for number in range(10)]
    held = [echo.hold(*pair) for pair in slow]
    # For three seconds, and more than twice the requests that the smallest table holds.
    for _ in range(30):
        echo.pass_by(query("quick.test", A), response, 300)
        select.select([], [], [], 0.1)
    for (client, request), (datagram, sender) in zip(slow, held):
        echo.queue.sendto(response(datagram), sender)
        assert client.recv(2000) == response(request)
    assert not bed.drops()


@pytest.mark.parametrize("options, capacity", [((), 4096), (("--requests", "5000"), 8192)])
def test_the_table_holds_as_many_as_it_was_given(bed, options, capacity):
    echo = Echo(bed, "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:2",
                "--timeout", "10min", *options)
    held = [echo.hold(echo.quick, struct.pack("!BH", 0, number)) for number in range(capacity)]
    echo.quick.send(b"\0id")
    for number in range(0, capacity, 97):
        echo.queue.sendto(*held[number])
        assert echo.quick.recv(2000) == struct.pack("!BH", 0, number)
    assert bed.drops() == {"table_full": 1}


def test_a_short_id_is_not_reused_while_its_reply_may_come(bed):
    echo = Echo(bed, "--protocol", "raw", "--type-at", "0:1", "--id-at", "1:1")
    slow = echo.client()
    datagram, sender = echo.hold(slow, b"\0xslow")
    select.select([], [], [], 2.1)

    def never_its_ticket(taken):
        assert (datagram[1], sender) not in [(other[1], source) for other, source in taken]

    echo.pass_by(b"\0yquick", bytes, 25000, never_its_ticket)
    echo.queue.sendto(datagram, sender)
    echo.pass_by(b"\0yquick", bytes, BURST)
    assert bed.drops() == {"unknown_reply": 1}


def test_a_reply_counts_only_from_its_queues_interface(bed):
    echo = Echo(bed, "--protocol", "dns")
    request = query("www.test", A)
    datagram, sender = echo.hold(echo.quick, request)
    # The client's host has the server's address too, as when a network is misconfigured.
    echo.host.ip(f"addr add {echo.server.addr}/32 dev eth0",
                 f"route add {sender[0]} via {echo.host.box_addr} src {echo.server.addr}")
    echo.host.udp(6000).sendto(response(datagram) + b"other", sender)
    echo.queue.sendto(response(datagram), sender)
    assert echo.quick.recv(2000) == response(request)
    assert bed.drops() == {"wrong_interface": 1}
