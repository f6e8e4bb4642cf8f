// SPDX-License-Identifier: MIT
/* The interfaces and the address by which the other hosts of a launch reach this one. */
#include <ifaddrs.h>

#include "cli/run/run.h"
#include "common/facts.h"
#include "control/datapath/route.h"

static int use_only(struct place *place, const struct iface *iface)
{
	if (!iface->ethernet)
		return fail(
			EOPNOTSUPP,
			"MASTER_ADDR, %s, is reached through %s, which is not an Ethernet interface; use the master's address on one that is",
			addr_text(&place->master.addr).text, iface->name);
	place->interfaces.count = 1;
	place->interfaces.at[0] = iface->index;
	return 0;
}

static int follow_route(struct place *place)
{
	int err = endpoint_find_source(&place->master, &place->addr);
	struct iface iface;

	if (err)
		return fail(ENETUNREACH,
			    "there is no route to MASTER_ADDR, %s (%s); check it, and 'ip route'",
			    addr_text(&place->master.addr).text, strerror(-err));
	if (iface_by_name(way_out_to(&place->master.addr).name, &iface))
		return fail(ENETUNREACH, "cannot find the interface that leads to MASTER_ADDR, %s",
			    addr_text(&place->master.addr).text);
	return use_only(place, &iface);
}

/* Whether it is an address that another host could use, and not on lo. */
static bool read_address(const struct ifaddrs *one, struct weir_addr *addr, struct iface *iface)
{
	if (!one->ifa_addr || (one->ifa_flags & IFF_LOOPBACK) || !(one->ifa_flags & IFF_UP) ||
	    (one->ifa_addr->sa_family != AF_INET && one->ifa_addr->sa_family != AF_INET6))
		return false;
	*addr = endpoint_from_socket(one->ifa_addr).addr;
	return !IN6_IS_ADDR_LINKLOCAL(addr) && !iface_by_name(one->ifa_name, iface);
}

/*
 * On the master's host it is the interface with the master's address. If that is lo, as where a
 * host's own name is 127.0.1.1, or if the name has several, the others may come by any. Then all
 * are used. In place of a loopback address the host's own ranks take one of theirs, which must be
 * of the others' IP version: 4, if there is one.
 */
static int search_addresses(struct place *place, const struct ifaddrs *all)
{
	struct weir_addr addr;
	struct iface iface;

	place->addr = place->master.addr;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next)
		if (place->master_addresses.count == 1 && read_address(one, &addr, &iface) &&
		    addr_equal(&addr, &place->master.addr))
			return use_only(place, &iface);
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		if (!read_address(one, &addr, &iface) || !iface.ethernet)
			continue;
		if (addr_is_loopback(&place->master.addr) &&
		    (!place->interfaces.count ||
		     (addr_family(&addr) == AF_INET && addr_family(&place->addr) != AF_INET)))
			place->addr = addr;
		if (!index_set_has(&place->interfaces, iface.index) &&
		    place->interfaces.count < WEIR_MAX_PORTS)
			place->interfaces.at[place->interfaces.count++] = iface.index;
	}
	if (place->interfaces.count)
		return 0;
	return fail(
		ENETDOWN,
		"this is the master's host, but other hosts cannot reach it: no Ethernet interface is up with an address");
}

int place_find(struct place *place)
{
	struct ifaddrs *all;
	int err;

	place->interfaces.count = 0;
	place->has_master = route_is_local(&place->master.addr);
	if (!place->has_master)
		return follow_route(place);
	if (getifaddrs(&all))
		return fail_errno("cannot list the host's addresses");
	err = search_addresses(place, all);
	freeifaddrs(all);
	return err;
}
