// SPDX-License-Identifier: MIT
#include "control/sys/iface.h"

#include <linux/ethtool.h>
#include <linux/ethtool_netlink.h>
#include <linux/genetlink.h>
#include <linux/if.h>
#include <net/if_arp.h>

#include "common/facts.h"
#include "common/spelling.h"
#include "control/sys/netlink.h"

#define UDP_SEGMENTATION  "tx-udp-segmentation"
#define VETH_RING_FRAMES  256
#define USUAL_RING_FRAMES 1024

/* From <linux/netdev.h>, which came with Linux 6.3. */
enum {
	NETDEV_CMD_DEV_GET = 1,
	NETDEV_A_DEV_IFINDEX = 1,
	NETDEV_A_DEV_XDP_FEATURES = 3,
	NETDEV_XDP_ACT_BASIC = 1,
	NETDEV_XDP_ACT_REDIRECT = 2,
	NETDEV_XDP_ACT_NDO_XMIT = 4,
	NETDEV_XDP_ACT_RX_SG = 32,
};

static const struct nlattr *link_attr(const struct nlmsghdr *message, int type)
{
	return netlink_attr(message, sizeof(struct ifinfomsg), type);
}

static void read_link(const struct nlmsghdr *message, void *context)
{
	const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
	const struct nlattr *info = link_attr(message, IFLA_LINKINFO), *attr;
	struct iface *iface = context;

	*iface = (struct iface){
		.index = link->ifi_index,
		.ethernet = link->ifi_type == ARPHRD_ETHER,
		.up = link->ifi_flags & IFF_UP,
		.carrier = link->ifi_flags & IFF_LOWER_UP,
		.running = link->ifi_flags & IFF_RUNNING,
		.carrier_changes = netlink_u32(link_attr(message, IFLA_CARRIER_CHANGES), 0),
		.mtu = netlink_u32(link_attr(message, IFLA_MTU), 0),
		.master = netlink_u32(link_attr(message, IFLA_MASTER), 0),
		.lower = netlink_u32(link_attr(message, IFLA_LINK), 0),
		.lower_netns = (int)netlink_u32(link_attr(message, IFLA_LINK_NETNSID), -1),
	};
	attr = link_attr(message, IFLA_IFNAME);
	if (attr)
		snprintf(iface->name, sizeof(iface->name), "%s", mnl_attr_get_str(attr));
	attr = link_attr(message, IFLA_ADDRESS);
	if (attr && mnl_attr_get_payload_len(attr) == sizeof(iface->mac))
		memcpy(iface->mac, mnl_attr_get_payload(attr), sizeof(iface->mac));
	attr = netlink_nested(link_attr(message, IFLA_XDP), IFLA_XDP_ATTACHED);
	iface->xdp = attr ? mnl_attr_get_u8(attr) : XDP_ATTACHED_NONE;
	attr = netlink_nested(info, IFLA_INFO_KIND);
	if (attr)
		snprintf(iface->kind, sizeof(iface->kind), "%s", mnl_attr_get_str(attr));
	attr = netlink_nested(netlink_nested(info, IFLA_INFO_DATA), IFLA_VLAN_ID);
	if (attr && iface_is(iface, "vlan"))
		iface->vlan = mnl_attr_get_u16(attr);
}

static struct ifinfomsg *start_request(struct netlink_request *request, int flags)
{
	struct ifinfomsg *link = netlink_start(request, RTM_GETLINK, flags, sizeof(*link));

	mnl_attr_put_u32(&request->header, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	return link;
}

int iface_by_index(__u32 index, struct iface *iface)
{
	struct netlink_request request;
	int err;

	*iface = (struct iface){ 0 };
	start_request(&request, 0)->ifi_index = (int)index;
	err = netlink_ask(&request, read_link, iface);
	return err ? fail(-err, "cannot inspect interface %u: %s", index, strerror(-err)) : 0;
}

static int fail_unknown(const char *name)
{
	struct if_nameindex *all = if_nameindex();
	struct spelling spelling = { .typed = name };

	for (const struct if_nameindex *one = all; one && one->if_name; one++)
		if (strcmp(one->if_name, "lo") != 0)
			spelling_offer(&spelling, one->if_name);
	if (spelling.nearest)
		set_error("there is no interface %s; did you mean '%s'? 'ip link' lists them", name,
			  spelling.nearest);
	else
		set_error("there is no interface %s; 'ip link' lists them", name);
	if (all)
		if_freenameindex(all);
	return -ENODEV;
}

int iface_by_name(const char *name, struct iface *iface)
{
	__u32 index = if_nametoindex(name);

	return index ? iface_by_index(index, iface) : fail_unknown(name);
}

struct visitor {
	void (*visit)(const struct iface *iface, void *context);
	void *context;
};

static void visit_link(const struct nlmsghdr *message, void *context)
{
	const struct visitor *visitor = context;
	struct iface iface;

	read_link(message, &iface);
	visitor->visit(&iface, visitor->context);
}

int iface_each(void (*visit)(const struct iface *iface, void *context), void *context)
{
	struct visitor visitor = { visit, context };
	struct netlink_request request;
	int err;

	start_request(&request, NLM_F_DUMP);
	err = netlink_ask(&request, visit_link, &visitor);
	return err ? fail(-err, "cannot list the interfaces: %s", strerror(-err)) : 0;
}

bool iface_is(const struct iface *iface, const char *kind)
{
	return !strcmp(iface->kind, kind);
}

bool iface_is_in_memory(const struct iface *iface)
{
	return iface_is(iface, "veth") || iface_is(iface, "netkit");
}

static __u32 ethtool_value(const struct iface *iface, __u32 command, __u32 fallback)
{
	struct ethtool_value value = { .cmd = command };

	return ethtool_ask(iface->name, &value) ? value.data : fallback;
}

bool iface_has_driver(const struct iface *iface, const char *driver)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };

	return ethtool_ask(iface->name, &info) &&
	       !strncmp(info.driver, driver, sizeof(info.driver));
}

unsigned int iface_receive_queues(const struct iface *iface)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };

	return ethtool_ask(iface->name, &channels) ? channels.rx_count + channels.combined_count :
						     0;
}

unsigned int iface_ring_frames(const struct iface *iface)
{
	struct ethtool_ringparam rings = { .cmd = ETHTOOL_GRINGPARAM };

	if (ethtool_ask(iface->name, &rings) && rings.tx_pending)
		return rings.tx_pending;
	return iface_is(iface, "veth") ? VETH_RING_FRAMES : USUAL_RING_FRAMES;
}

bool iface_has_gro(const struct iface *iface)
{
	return ethtool_value(iface, ETHTOOL_GGRO, true);
}

bool iface_has_lro(const struct iface *iface)
{
	return ethtool_value(iface, ETHTOOL_GFLAGS, 0) & ETH_FLAG_LRO;
}

bool iface_strips_tags(const struct iface *iface)
{
	return ethtool_value(iface, ETHTOOL_GFLAGS, 0) & ETH_FLAG_RXVLAN;
}

uint64_t iface_rate(const struct iface *iface)
{
	return ethtool_rate(iface->name);
}

static void start_generic(struct netlink_request *request, int family, int command)
{
	struct genlmsghdr *header = netlink_start(request, family, 0, sizeof(*header));

	*header = (struct genlmsghdr){ .cmd = command, .version = 1 };
}

static void read_family(const struct nlmsghdr *message, void *family)
{
	const struct nlattr *attr = netlink_attr(message, GENL_HDRLEN, CTRL_ATTR_FAMILY_ID);

	if (attr)
		*(int *)family = mnl_attr_get_u16(attr);
}

/* Starts a request to the family of that name. One that the kernel lacks makes the request fail. */
static void start_in_family(struct netlink_request *request, const char *name, int command)
{
	int family = UINT16_MAX;

	start_generic(request, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	mnl_attr_put_strz(&request->header, CTRL_ATTR_FAMILY_NAME, name);
	netlink_ask_bus(NETLINK_GENERIC, request, read_family, &family);
	start_generic(request, family, command);
}

static void read_xdp_support(const struct nlmsghdr *message, void *support)
{
	const struct nlattr *attr = netlink_attr(message, GENL_HDRLEN, NETDEV_A_DEV_XDP_FEATURES);
	uint64_t features = attr ? mnl_attr_get_u64(attr) : 0;

	*(struct xdp_support *)support = (struct xdp_support){
		.known = attr,
		.native = features & NETDEV_XDP_ACT_BASIC,
		.multi_buffer = features & NETDEV_XDP_ACT_RX_SG,
		.redirects = features & NETDEV_XDP_ACT_REDIRECT,
		.takes_redirects = features & NETDEV_XDP_ACT_NDO_XMIT,
	};
}

struct xdp_support iface_xdp_support(const struct iface *iface)
{
	struct xdp_support support = { 0 };
	struct netlink_request request;

	start_in_family(&request, "netdev", NETDEV_CMD_DEV_GET);
	mnl_attr_put_u32(&request.header, NETDEV_A_DEV_IFINDEX, iface->index);
	netlink_ask_bus(NETLINK_GENERIC, &request, read_xdp_support, &support);
	return support;
}

/* Every message of ethtool's has its header as the same attribute. */
static void start_ethtool(struct netlink_request *request, const struct iface *iface, int command)
{
	struct nlattr *header;

	start_in_family(request, ETHTOOL_GENL_NAME, command);
	header = mnl_attr_nest_start(&request->header, ETHTOOL_A_FEATURES_HEADER);
	mnl_attr_put_u32(&request->header, ETHTOOL_A_HEADER_DEV_INDEX, iface->index);
	mnl_attr_nest_end(&request->header, header);
}

struct bit_search {
	int set; /* the attribute that holds the bits */
	const char *name;
	bool is_on;
};

/* A set without a mask lists only the bits that are on. */
static void read_bit(const struct nlmsghdr *message, void *context)
{
	struct bit_search *search = context;
	const struct nlattr *set = netlink_attr(message, GENL_HDRLEN, search->set);
	const struct nlattr *bits = netlink_nested(set, ETHTOOL_A_BITSET_BITS), *bit, *name;

	if (!bits)
		return;
	mnl_attr_for_each_nested(bit, bits) {
		name = netlink_nested(bit, ETHTOOL_A_BITSET_BIT_NAME);
		if (name && !strcmp(mnl_attr_get_str(name), search->name))
			search->is_on = netlink_nested(set, ETHTOOL_A_BITSET_NOMASK) ||
					netlink_nested(bit, ETHTOOL_A_BITSET_BIT_VALUE);
	}
}

static bool has_bit(const struct iface *iface, int command, int set, const char *name)
{
	struct bit_search search = { set, name, false };
	struct netlink_request request;

	start_ethtool(&request, iface, command);
	netlink_ask_bus(NETLINK_GENERIC, &request, read_bit, &search);
	return search.is_on;
}

bool iface_has_private_flag(const struct iface *iface, const char *name)
{
	return has_bit(iface, ETHTOOL_MSG_PRIVFLAGS_GET, ETHTOOL_A_PRIVFLAGS_FLAGS, name);
}

bool iface_cuts_batches(const struct iface *iface)
{
	return has_bit(iface, ETHTOOL_MSG_FEATURES_GET, ETHTOOL_A_FEATURES_ACTIVE,
		       UDP_SEGMENTATION);
}

int iface_set_cuts_batches(const struct iface *iface, bool on)
{
	struct netlink_request request;
	struct nlmsghdr *message = &request.header;
	struct nlattr *set, *bits, *bit;
	int err;

	start_ethtool(&request, iface, ETHTOOL_MSG_FEATURES_SET);
	set = mnl_attr_nest_start(message, ETHTOOL_A_FEATURES_WANTED);
	bits = mnl_attr_nest_start(message, ETHTOOL_A_BITSET_BITS);
	bit = mnl_attr_nest_start(message, ETHTOOL_A_BITSET_BITS_BIT);
	mnl_attr_put_strz(message, ETHTOOL_A_BITSET_BIT_NAME, UDP_SEGMENTATION);
	if (on)
		mnl_attr_put(message, ETHTOOL_A_BITSET_BIT_VALUE, 0, "");
	mnl_attr_nest_end(message, bit);
	mnl_attr_nest_end(message, bits);
	mnl_attr_nest_end(message, set);
	err = netlink_ask_bus(NETLINK_GENERIC, &request, NULL, NULL);
	return err ? fail(-err, "cannot turn " UDP_SEGMENTATION " %s on %s: %s", on ? "on" : "off",
			  iface->name, strerror(-err)) :
		     0;
}

/* Runs in the peer's namespace, and fills in the peer from its index. */
static bool read_peer(void *context)
{
	struct veth_peer *peer = context;

	if (iface_by_index(peer->iface.index, &peer->iface))
		return false;
	peer->drops_xdp_frames =
		peer->iface.xdp != XDP_ATTACHED_DRV && !iface_has_gro(&peer->iface);
	peer->sends_tags_aside = ethtool_value(&peer->iface, ETHTOOL_GFLAGS, 0) & ETH_FLAG_TXVLAN;
	return true;
}

bool iface_find_peer(const struct iface *iface, struct veth_peer *peer)
{
	*peer = (struct veth_peer){ .iface.index = iface->lower };
	if (!iface_is(iface, "veth"))
		return false;
	if (iface->lower_netns >= 0) {
		scoped_fd netns = netns_open_id(iface->lower_netns, &peer->netns);

		return netns >= 0 && netns_call(netns, read_peer, peer);
	}
	return read_peer(peer);
}

struct vlan_search {
	__u32 lower;
	bool found;
};

static void look_for_vlan(const struct iface *iface, void *context)
{
	struct vlan_search *search = context;

	search->found |= iface->vlan && iface->lower == search->lower;
}

bool iface_carries_vlans(const struct iface *iface)
{
	struct vlan_search search = { iface->index, false };

	return !iface_each(look_for_vlan, &search) && search.found;
}
