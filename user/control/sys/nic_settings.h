/* SPDX-License-Identifier: MIT */
/*
 * The settings of a NIC that hold Weir back, for advice. Weir changes none of them: that can reset
 * the link, and concerns all of its traffic.
 */
#pragma once

#include "control/sys/iface.h"

/* What a driver needs that runs native XDP only while half its channels are unused. */
struct channel_advice {
	char words[32]; /* for 'ethtool -L IFACE'; empty if there is nothing to change */
	__u32 max_mtu;	/* at which it runs native XDP even then */
};

struct channel_advice nic_free_channels(const struct iface *iface);

/* The most combined channels that it can have, or 0 if its driver does not say. */
unsigned int nic_most_channels(const struct iface *iface);

/* Whether it has several receive queues, and picks one for UDP over that family without the ports.
 */
bool nic_ignores_ports(const struct iface *iface, int family);
