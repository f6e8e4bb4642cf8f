/* SPDX-License-Identifier: MIT */
/* What the kernel knows of a network interface. */
#pragma once

#include <net/if.h>

#include "control/sys/netns.h"

struct iface {
	__u32 index;
	char name[IF_NAMESIZE];
	char kind[16]; /* "veth", "vlan" and so on; empty for hardware */
	__u8 mac[6];
	bool ethernet;
	bool up, carrier;
	bool running; /* it follows the carrier, up to a second later */
	__u8 xdp;     /* XDP_ATTACHED_NONE, _DRV and so on */
	__u32 carrier_changes;
	__u32 mtu;
	__u32 master;
	__u32 lower;	 /* the interface beneath it, or a veth's peer */
	int lower_netns; /* the id of that one's namespace, or -1 for ours */
	__u16 vlan;
};

int iface_by_index(__u32 index, struct iface *iface);
int iface_by_name(const char *name, struct iface *iface);
int iface_each(void (*visit)(const struct iface *iface, void *context), void *context);
bool iface_is(const struct iface *iface, const char *kind);
/* Whether it is a veth or a netkit, whose packets meet no wire. */
bool iface_is_in_memory(const struct iface *iface);
bool iface_has_driver(const struct iface *iface, const char *driver);

/* How many receive queues are in use, or 0 if its driver does not say. */
unsigned int iface_receive_queues(const struct iface *iface);
/* How many frames XDP can queue on it. */
unsigned int iface_ring_frames(const struct iface *iface);
bool iface_has_gro(const struct iface *iface);
bool iface_has_lro(const struct iface *iface);
/* Whether one of the flags that 'ethtool --show-priv-flags' lists is on. */
bool iface_has_private_flag(const struct iface *iface, const char *name);
/* Whether the device cuts UDP batches into packets (tx-udp-segmentation), or else the kernel. */
bool iface_cuts_batches(const struct iface *iface);
int iface_set_cuts_batches(const struct iface *iface, bool on);
/* In bits a second, or 0 if its driver does not say. */
uint64_t iface_rate(const struct iface *iface);
bool iface_carries_vlans(const struct iface *iface);
/* Whether it takes VLAN tags off before XDP sees them. For a veth, its peer decides. */
bool iface_strips_tags(const struct iface *iface);

struct xdp_support {
	bool known; /* Linux says so from 6.3 on */
	bool native, multi_buffer;
	bool redirects, takes_redirects;
};

struct xdp_support iface_xdp_support(const struct iface *iface);

struct veth_peer {
	struct iface iface;
	struct netns_path netns; /* empty if it is in ours */
	bool drops_xdp_frames;	 /* it has neither XDP nor GRO, which receiving them takes */
	bool sends_tags_aside;	 /* beside the frame, where XDP does not see them */
};

/* Returns false if the interface is no veth, or if its peer's namespace cannot be entered. */
bool iface_find_peer(const struct iface *iface, struct veth_peer *peer);
