// SPDX-License-Identifier: MIT
#include "control/datapath/route.h"

#include <linux/if_ether.h>

#include "common/subnet.h"
#include "control/state/records.h"
#include "control/sys/netlink.h"

#define NUD_CHECKED (NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_DELAY | NUD_PROBE)
#define NUD_USABLE  (NUD_CHECKED | NUD_STALE)
/* How many interfaces may lie on top of each other. A VLAN on a bridge of bonds makes three. */
#define MAX_STACKED_IFACES 4

struct route {
	unsigned int type;
	__u32 ifindex;
	struct weir_addr next_hop, source;
};

struct neighbour {
	unsigned int state;
	bool silent; /* it has been asked, and has not answered */
	__u8 mac[ETH_ALEN];
};

static const struct weir_addr no_addr;

static void put_addr(struct netlink_request *request, int type, const struct weir_addr *addr)
{
	size_t length;
	const void *bytes = addr_bytes(addr, &length);

	mnl_attr_put(&request->header, type, length, bytes);
}

static void read_route(const struct nlmsghdr *message, void *context)
{
	const struct rtmsg *header = mnl_nlmsg_get_payload(message);
	struct route *route = context;
	const struct nlattr *attr;

	route->type = header->rtm_type;
	mnl_attr_for_each(attr, message, sizeof(*header)) {
		const void *value = mnl_attr_get_payload(attr);
		const struct rtvia *via = value;
		int type = mnl_attr_get_type(attr);

		if (type == RTA_OIF)
			route->ifindex = mnl_attr_get_u32(attr);
		else if (type == RTA_GATEWAY)
			route->next_hop = addr_from_bytes(header->rtm_family, value);
		else if (type == RTA_VIA)
			route->next_hop = addr_from_bytes(via->rtvia_family, via->rtvia_addr);
		else if (type == RTA_PREFSRC)
			route->source = addr_from_bytes(header->rtm_family, value);
	}
}

static int find_route(const struct weir_addr *to, const struct weir_addr *from, struct route *route)
{
	struct netlink_request request;
	struct rtmsg *header = netlink_start(&request, RTM_GETROUTE, 0, sizeof(*header));

	header->rtm_family = addr_family(to);
	header->rtm_dst_len = header->rtm_family == AF_INET ? 32 : 128;
	put_addr(&request, RTA_DST, to);
	if (!addr_equal(from, &no_addr)) {
		header->rtm_src_len = header->rtm_dst_len;
		put_addr(&request, RTA_SRC, from);
	}
	*route = (struct route){ .next_hop = *to };
	return netlink_ask(&request, read_route, route);
}

bool route_is_local(const struct weir_addr *addr)
{
	struct route route;

	return !find_route(addr, &no_addr, &route) && route.type == RTN_LOCAL;
}

static bool read_mac(const struct nlmsghdr *message, __u8 *mac)
{
	const struct nlattr *attr = netlink_attr(message, sizeof(struct ndmsg), NDA_LLADDR);

	if (!attr || mnl_attr_get_payload_len(attr) != ETH_ALEN)
		return false;
	memcpy(mac, mnl_attr_get_payload(attr), ETH_ALEN);
	return true;
}

static void read_neighbour(const struct nlmsghdr *message, void *context)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	struct neighbour *neighbour = context;

	neighbour->silent = header->ndm_state & (NUD_INCOMPLETE | NUD_FAILED);
	if (read_mac(message, neighbour->mac))
		neighbour->state = header->ndm_state;
}

static struct ndmsg *start_neighbour_request(struct netlink_request *request, int type, int flags,
					     const struct route *route)
{
	struct ndmsg *header = netlink_start(request, type, flags, sizeof(*header));

	header->ndm_family = addr_family(&route->next_hop);
	header->ndm_ifindex = (int)route->ifindex;
	put_addr(request, NDA_DST, &route->next_hop);
	return header;
}

static struct neighbour find_neighbour(const struct route *route)
{
	struct neighbour neighbour = { 0 };
	struct netlink_request request;

	start_neighbour_request(&request, RTM_GETNEIGH, 0, route);
	netlink_ask(&request, read_neighbour, &neighbour);
	return neighbour;
}

/* The kernel never sees XDP's traffic, so it must be told that the neighbour is in use. */
static void use_neighbour(const struct route *route)
{
	struct netlink_request request;

	start_neighbour_request(&request, RTM_NEWNEIGH, NLM_F_CREATE, route)->ndm_flags = NTF_USE;
	netlink_ask(&request, NULL, NULL);
}

void route_recheck(const struct weir_path *path)
{
	struct netlink_request request;
	struct route route;

	if (find_route(&path->peer.addr, &path->local.addr, &route) ||
	    !(find_neighbour(&route).state & (NUD_REACHABLE | NUD_STALE | NUD_DELAY)))
		return;
	start_neighbour_request(&request, RTM_NEWNEIGH, NLM_F_REPLACE, &route)->ndm_state =
		NUD_PROBE;
	netlink_ask(&request, NULL, NULL);
}

struct bridge_search {
	__u32 bridge;
	const __u8 *mac;
	__u32 member;
};

static void read_bridge_entry(const struct nlmsghdr *message, void *context)
{
	const struct ndmsg *header = mnl_nlmsg_get_payload(message);
	struct bridge_search *search = context;
	__u8 mac[ETH_ALEN];

	if (netlink_u32(netlink_attr(message, sizeof(*header), NDA_MASTER), 0) == search->bridge &&
	    read_mac(message, mac) && !memcmp(mac, search->mac, ETH_ALEN))
		search->member = header->ndm_ifindex;
}

/* Returns the interface on which the bridge has learnt that MAC address, or 0 if it has not. */
static __u32 find_bridge_member(__u32 bridge, const __u8 *mac)
{
	struct bridge_search search = { bridge, mac, 0 };
	struct netlink_request request;
	struct ndmsg *header = netlink_start(&request, RTM_GETNEIGH, NLM_F_DUMP, sizeof(*header));

	header->ndm_family = AF_BRIDGE;
	netlink_ask(&request, read_bridge_entry, &search);
	return search.member;
}

static int unanswered(const struct route *route)
{
	return fail(EAGAIN, "%s does not answer %s", addr_text(&route->next_hop).text,
		    addr_family(&route->next_hop) == AF_INET ? "ARP" : "neighbour solicitations");
}

/* Goes down from the route's interface to the attached one that carries its frames. */
static int find_attached(const struct state *state, const struct route *route,
			 struct weir_path *path, struct route_report *report)
{
	__u32 ifindex = route->ifindex;
	struct weir_port record;
	struct iface iface;

	for (int depth = 0; depth < MAX_STACKED_IFACES; depth++) {
		int err = iface_by_index(ifindex, &iface);

		if (err)
			return err;
		if (!depth) {
			memcpy(path->local_mac, iface.mac, ETH_ALEN);
			memcpy(report->iface, iface.name, sizeof(report->iface));
		}
		if (!map_get(state->ports, ifindex, &record)) {
			if (record.offload_prog_id)
				return fail(
					ENETUNREACH,
					"the way to %s is through %s, which is offloaded and cannot forward; name its receive queues, as rx:0-7",
					addr_text(&path->peer.addr).text, iface.name);
			path->ifindex = ifindex;
			return 0;
		}
		if (iface_is(&iface, "bridge")) {
			ifindex = find_bridge_member(ifindex, path->next_hop_mac);
			if (!ifindex)
				return unanswered(route);
		} else if (iface.vlan && !path->vlan && iface.lower_netns < 0) {
			path->vlan = iface.vlan;
			ifindex = iface.lower;
		} else {
			break;
		}
	}
	memcpy(report->unattached, iface.name, sizeof(report->unattached));
	return fail(ENETUNREACH, "the way to %s is through %s, where Weir is not attached",
		    addr_text(&path->peer.addr).text, iface.name);
}

static bool address_in(const struct nlmsghdr *message, struct weir_addr *addr)
{
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	const struct nlattr *attr = netlink_attr(message, sizeof(*header), IFA_LOCAL) ?:
					    netlink_attr(message, sizeof(*header), IFA_ADDRESS);

	if (attr)
		*addr = addr_from_bytes(header->ifa_family, mnl_attr_get_payload(attr));
	return attr;
}

static void list_addresses(int family, netlink_reader *reader, void *context)
{
	struct netlink_request request;
	struct ifaddrmsg *header =
		netlink_start(&request, RTM_GETADDR, NLM_F_DUMP, sizeof(*header));

	header->ifa_family = family;
	netlink_ask(&request, reader, context);
}

struct subnet_search {
	const struct weir_addr *addr;
	struct weir_subnet smallest; /* of those that hold it so far */
};

static void read_subnet(const struct nlmsghdr *message, void *context)
{
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	struct subnet_search *search = context;
	struct weir_subnet subnet;
	struct weir_addr addr;

	if (!address_in(message, &addr))
		return;
	subnet = subnet_around(addr, header->ifa_prefixlen);
	if (subnet.length > search->smallest.length && subnet_holds(&subnet, search->addr))
		search->smallest = subnet;
}

struct weir_subnet route_subnet_of(const struct weir_addr *addr)
{
	struct subnet_search search = { .addr = addr };

	list_addresses(addr_family(addr), read_subnet, &search);
	return search.smallest.length ? search.smallest :
					(struct weir_subnet){ *addr, SUBNET_BITS };
}

struct source_search {
	const struct state *state;
	__u32 ifindex;
	struct weir_addr found;
};

static void read_address(const struct nlmsghdr *message, void *context)
{
	const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
	struct source_search *search = context;
	struct weir_addr addr;

	if (header->ifa_index == search->ifindex && header->ifa_scope == RT_SCOPE_UNIVERSE &&
	    !(header->ifa_flags & IFA_F_TENTATIVE) && addr_equal(&search->found, &no_addr) &&
	    address_in(message, &addr) && !services_share(search->state, &addr))
		search->found = addr;
}

/* Avoids a shared address as the source, since replies would go to whichever box has it by then. */
static int choose_source(const struct state *state, const struct route *route,
			 struct weir_path *path)
{
	struct source_search search = { state, route->ifindex, no_addr };

	path->local.addr = route->source;
	if (!services_share(state, &route->source))
		return 0;
	list_addresses(addr_family(&route->source), read_address, &search);
	path->local.addr = search.found;
	if (!addr_equal(&search.found, &no_addr))
		return 0;
	return fail(
		EADDRNOTAVAIL,
		"the only address towards %s is the shared %s, so replies could reach another box; give that interface an address of its own",
		addr_text(&path->peer.addr).text, addr_text(&route->source).text);
}

/* With may_ask, it also has the kernel send ARP or a neighbour solicitation where one is needed. */
static int find_path(const struct state *state, struct weir_path *path, struct route_report *report,
		     bool may_ask)
{
	struct weir_path found = { .local = path->local, .peer = path->peer };
	struct address_text peer = addr_text(&path->peer.addr);
	struct neighbour neighbour;
	struct route route;
	int err = find_route(&path->peer.addr, &path->local.addr, &route);

	*report = (struct route_report){ .routed = !err, .next_hop = route.next_hop };
	if (err)
		return fail(ENETUNREACH, "there is no route to %s: %s", peer.text, strerror(-err));
	if (route.type == RTN_LOCAL)
		return fail(
			ENETUNREACH,
			"%s is this host's own address, and XDP does not see what its host sends; reach it through a veth",
			peer.text);
	if (route.type != RTN_UNICAST)
		return fail(ENETUNREACH, "%s is not the address of one host", peer.text);
	err = addr_equal(&found.local.addr, &no_addr) ? choose_source(state, &route, &found) : 0;
	if (err)
		return err;

	neighbour = find_neighbour(&route);
	memcpy(found.next_hop_mac, neighbour.mac, ETH_ALEN);
	report->silent = neighbour.silent;
	err = find_attached(state, &route, &found, report);
	if (err && err != -EAGAIN)
		return err;
	if (may_ask && !(neighbour.state & NUD_CHECKED))
		use_neighbour(&route);
	else if (may_ask && err)
		route_recheck(&found); /* its answer teaches the bridge */
	if (err || !(neighbour.state & NUD_USABLE) || addr_equal(&found.local.addr, &no_addr))
		return unanswered(&route);
	*path = found;
	return 0;
}

int route_resolve(const struct state *state, struct weir_path *path)
{
	struct route_report report;

	return find_path(state, path, &report, true);
}

int route_inspect(const struct state *state, const struct weir_path *path,
		  struct route_report *report)
{
	struct weir_path copy = *path;

	return find_path(state, &copy, report, false);
}
