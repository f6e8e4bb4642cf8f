"""The network tests run the real commands, ranks and servers in network namespaces.

    allreduce  jobs: collectives, trees, stripes, quorums, tenants, and what can fail in them
    forms      jobs that need no box: on one host, and on hosts that add
    service    services: sharding, scheduling, health, order, replicas and the slow path
    box        attaching, configuring, upgrading and killing, and the networks that a box may be in
    tools      the commands that only look, plan or measure: doctor, top, trace, plan and bench
    versions   what must stay compatible with earlier builds, and with other compilers
    support    what several files use, beginning with testbed.py

A test's testbed is called 'bed' if it is the test's own, and 'site' if other tests use it before
and after. A site saves the time of an attach: support/sites.py says which tests can have one.
"""

import pytest

from sites import Sites


@pytest.fixture(scope="session")
def all_sites():
    sites = Sites()
    yield sites
    sites.trim(0)


@pytest.fixture
def sites(all_sites, attach_mode):
    all_sites.mode = attach_mode
    yield all_sites
    all_sites.take_back()
