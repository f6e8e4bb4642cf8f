"""Both jobs, with nothing but what was installed: the command, its example and a man page."""

import socket
import textwrap

from products import PATH, run
from servers import MEMCACHED_PORTS, run_memcached
from services import Client, ports_of
from testbed import KEY, PATIENCE


def start_box(bed, weir, example, folder):
    """With the example's job and service, for two hosts. Returns once it has said it is ready."""
    bed.one_armed(2)
    server = bed.hosts[0]
    run_memcached(bed, server, server.addr)
    text = example.read_text()
    for old, new in [("eth0", bed.ports[0]), ("10.0.0.1", bed.box.addr),
                     ("10.0.0.5:11211-11214", ports_of(bed, server, MEMCACHED_PORTS))]:
        assert old in text
        text = text.replace(old, new)
    (folder / "weir.ini").write_text(text)
    (folder / "train.key").write_text(KEY)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(PATIENCE)
        bed.box.start(weir, "serve", "--config", folder / "weir.ini",
                      NOTIFY_SOCKET=folder / "notify")
        assert manager.recv(64) == b"READY=1"


def check_sharding(bed, weir):
    client = Client(bed.hosts[1], 11211)
    assert client.ask(b"set greeting 0 0 5\r\nhello\r\n") == b"STORED\r\n"
    assert b"\r\nhello\r\n" in client.ask(b"get greeting\r\n", b"END\r\n")
    served = bed.box.run(weir, "backend", "list").stdout
    assert "set:s=1" in served and "get:s=1" in served


def on_both_workers(bed, *command, **env):
    ranks = [host.start(*command, **{**variables, "PATH": PATH, **env})
             for host, variables in (bed.worker_env(rank, 2, WEIR_JOB="train") for rank in (0, 1))]
    return ["".join(rank.communicate(timeout=PATIENCE)).strip() for rank in ranks]


def compile_example(page, folder, *options, **env):
    text = run("man", "-l", page, MANWIDTH="200").split("\nEXAMPLES\n")[1]
    (folder / "sum.c").write_text(textwrap.dedent(text.split("On each")[0]))
    flags = run("pkg-config", "--cflags", "--libs", *options, "libweir", **env).split()
    if "--static" in options:
        flags = ["-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"]
    run("cc", "-Wall", "-Werror", "sum.c", *flags, "-o", "sum", cwd=folder)
    return folder / "sum"


def check_allreduce(bed, page, folder, **env):
    """Linked with the shared library, and then with the static one."""
    for options in [], ["--static"]:
        program = compile_example(page, folder, *options, **env)
        assert on_both_workers(bed, program, **env) == ["rank 0: 2", "rank 1: 2"]
        libraries = run("ldd", program, **env)
        assert ("libweir.so.1 => /" in libraries) == (not options)
        assert "bpf" not in libraries and "xdp" not in libraries
