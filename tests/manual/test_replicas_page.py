"""Follows docs/services/replicas.md."""

from replicas import Cache
from testbed import wait_until


def test_replicas(reader):
    def parts():
        return [row["replica"] for row in reader["box"].ask("backend", "list")["backends"]]

    start = reader.block("memcached -u")
    for server in reader["server"], reader["server2"]:
        reader.type(server.name, start.replace("10.0.0.5", server.addr))
        wait_until(lambda: ":11211 " in server.run("ss", "-Hlun").stdout, "memcached")
    assert "REPLICA" in reader.run("box", "weir attach")
    wait_until(lambda: parts() == ["first", "copy"], "the second replica")
    cache = Cache(reader["client"], 11211, "10.0.0.1")
    cache.set(b"greeting", b"hello")
    assert cache.reads(b"greeting") == {b"hello"}

    reader.run("box", "backend drain", ("# restart it here", """
        until weir backend list cache | grep -q stale; do sleep 0.1; done"""))
    wait_until(lambda: parts() == ["copy", "first"], "the first replica's return")
    cache.set(b"greeting", b"again")
    assert cache.reads(b"greeting") == {b"again"}
