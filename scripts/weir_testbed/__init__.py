"""Testbeds: small networks of namespaces on one machine, whose boxes run the real weir.

The tests, the demo, the benchmarks and scripts/testbed all build their networks here. Every
interface is made inside a testbed and no host has a route out, so testbeds can run side by side.

    system    where the build is, waiting, and the system calls that Python lacks
    hosts     Host, a namespace in which to run commands, and Box, a host that runs Weir
    wiring    Testbed, which makes hosts and joins them with cables and a switch
    cards     a cable between two of QEMU's network cards, in a guest
    standard  StandardTestbed, the one that the manual describes: boxes, workers, a client and a
              server, with Weir running. It has a name, and can outlive the script that made it
    ranks     running a command as all ranks at once, directly or through mpirun
    impair    loss, ECN marks and delay, for the benchmarks
    script    what the scripts share: options, errors, signals and getting root
    cli, demo scripts/testbed, scripts/testbed-mpirun and scripts/demo

Only the standard library is used, so that the demo needs nothing but python3.
"""

from .hosts import Box, Host
from .standard import JOB, SERVICE, Settings, StandardTestbed
from .system import (BUILD, IN_GUEST, PATIENCE, ROOT, WEIR, TestbedError, isolate_mounts, nth_cpu,
                     read_line, wait_until)
from .wiring import Testbed

__all__ = ["BUILD", "IN_GUEST", "JOB", "PATIENCE", "ROOT", "SERVICE", "WEIR", "Box", "Host",
           "Settings", "StandardTestbed", "Testbed", "TestbedError", "isolate_mounts", "nth_cpu",
           "read_line", "wait_until"]
