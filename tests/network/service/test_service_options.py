"""A service's allow list, timeout, table size and writes, as options and in a file."""

import pytest

from testbed import ROOT

RAW = ("--protocol", "raw", "--type-at", "0:2", "--id-at", "2:2")
SHORT = ("--protocol", "raw", "--type-at", "0:1", "--id-at", "1:1")


@pytest.fixture
def site(sites):
    return sites.port_per_host(1).serve()


def add(bed, *options, status=0):
    return bed.weir("service", "add", "kv", "--listen", f"{bed.hosts[0].box_addr}:7000", *options,
                    status=status)


@pytest.mark.parametrize("options, words", [
    ((*RAW, "--allow", "10.1.2.3/8"), "write 10.0.0.0/8, or 10.1.2.3 for that host alone"),
    ((*RAW, "--allow", "10.0.0.0/33"), "a length from 0 to 32"),
    ((*RAW, "--allow", "office"), "'office' is no address or subnet"),
    ((*RAW, "--allow", ""), "the list is empty"),
    ((*RAW, "--allow", ",".join(f"10.0.0.{host}" for host in range(33))), "at most 32 subnets"),
    ((*RAW, "--timeout", "1h"), "from 1ms to 10min"),
    ((*RAW, "--requests", "65537"), "from 1 to 65536"),
    ((*RAW, "--client-address", "sorce"), "Did you mean 'source'?"),
    ((*SHORT, "--requests", "8192"), "at most 4096 with an id of 1 byte"),
    ((*SHORT, "--writes", "1"), "an id of at least 2 bytes"),
    (("--protocol", "dns", "--writes", "A"), "is for --protocol raw"),
])
def test_a_mistake_is_named(site, options, words):
    assert words in add(site, *options, status=2).stderr


def test_a_change_is_shown_and_a_fixed_option_is_not_taken_for_a_slip(site):
    add(site, "--protocol", "dns")
    shown = site.weir("service", "set", "kv", "--allow", "10.0.0.0/8", "--timeout", "3s").stdout
    assert {"allow: 10.0.0.0/8", "timeout: 3s"} <= set(shown.splitlines())
    refusal = site.refusal("service", "set", "kv", "--client-address", "proxy", status=2)
    assert "--help lists" in refusal and "Did you mean" not in refusal


def test_they_survive_a_file(site, tmp_path):
    add(site, *RAW, "--allow", "10.0.0.0/8, fd00::/64,192.0.2.7", "--timeout", "30s",
        "--requests", "9000", "--writes", "3,500", "--client-address", "source")
    shown, listed = site.weir("showconf").stdout, site.ask("service", "list")
    assert listed["services"][0].items() >= {
        "allow": "10.0.0.0/8,fd00::/64,192.0.2.7/32", "timeout": "30s", "requests": 16384,
        "client_address": "source"}.items()
    assert shown == (ROOT / "tests/fixtures/config-1-services.ini").read_text()
    site.weir("service", "del", "kv")
    (tmp_path / "weir.ini").write_text(shown)
    site.weir("apply", tmp_path / "weir.ini")
    assert (site.weir("showconf").stdout, site.ask("service", "list")) == (shown, listed)

    (tmp_path / "weir.ini").write_text(shown.replace("30s", "2s").replace("10.0.0.0/8,", ""))
    assert "lost" not in site.weir("apply", tmp_path / "weir.ini").stdout
    assert site.list("service")[0].items() >= {
        "allow": "fd00::/64,192.0.2.7/32", "timeout": "2s"}.items()
