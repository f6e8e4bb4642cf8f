// SPDX-License-Identifier: MIT
#include "control/sys/nic_settings.h"

#include <linux/ethtool.h>
#include <sys/socket.h>

#include "common/facts.h"

/* They take a transmit queue for XDP from each channel that is unused. No device says so itself. */
static const struct halving_driver {
	const char *name;
	__u32 max_mtu;
	bool denies_xdp; /* it reports no native XDP until the channels are free */
} halving_drivers[] = { { "ena", 3498, true }, { "gve", 2032, false } };

static const struct halving_driver *find_halving_driver(const struct iface *iface)
{
	for (size_t i = 0; i < ARRAY_SIZE(halving_drivers); i++)
		if (iface_has_driver(iface, halving_drivers[i].name))
			return &halving_drivers[i];
	return NULL;
}

unsigned int nic_most_channels(const struct iface *iface)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };

	return ethtool_ask(iface->name, &channels) ? channels.max_combined : 0;
}

struct channel_advice nic_free_channels(const struct iface *iface)
{
	const struct halving_driver *driver = find_halving_driver(iface);
	struct ethtool_channels now = { .cmd = ETHTOOL_GCHANNELS };
	struct channel_advice advice = { "", 0 };
	__u32 half;

	if (!driver || !ethtool_ask(iface->name, &now))
		return advice;
	half = (now.max_combined ?: now.max_tx) / 2;
	/* gve got XDP in Linux 6.4, so on a kernel too old to report it, gve has none. */
	if (!half || (!driver->denies_xdp && !iface_xdp_support(iface).native))
		return advice;
	advice.max_mtu = driver->max_mtu;
	if (now.combined_count > half) {
		snprintf(advice.words, sizeof(advice.words), "combined %u", half);
	} else if (now.tx_count > half || now.rx_count != now.tx_count) {
		half = MIN(half, now.max_rx);
		snprintf(advice.words, sizeof(advice.words), "rx %u tx %u", half, half);
	}
	return advice;
}

bool nic_ignores_ports(const struct iface *iface, int family)
{
	struct ethtool_rxnfc hash = { .cmd = ETHTOOL_GRXFH,
				      .flow_type = family == AF_INET ? UDP_V4_FLOW : UDP_V6_FLOW };

	/* A device that reports no fields at all does not spread by a hash that can be set. */
	return iface_receive_queues(iface) > 1 && ethtool_ask(iface->name, &hash) &&
	       (hash.data & RXH_IP_SRC) && !(hash.data & RXH_L4_B_0_1);
}
