// SPDX-License-Identifier: MIT
/*
 * Preloaded, this answers ethtool's requests as a NIC with eight channels would. The variable NIC
 * has four words: its driver, "combined" or "split", the channels in use, and "ports" if its hash
 * of UDP includes those.
 */
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHANNELS 8

static int answer(__u32 *command)
{
	struct ethtool_channels *channels = (void *)command;
	char driver[16], kind[16], number[16], hashed[16];
	__u32 used;

	if (sscanf(getenv("NIC") ?: "", "%15s %15s %15s %15s", driver, kind, number, hashed) != 4)
		abort();
	used = strtoul(number, NULL, 10);
	if (*command == ETHTOOL_GDRVINFO) {
		memcpy(((struct ethtool_drvinfo *)command)->driver, driver, sizeof(driver));
	} else if (*command == ETHTOOL_GRXFH) {
		((struct ethtool_rxnfc *)command)->data =
			RXH_IP_SRC | RXH_IP_DST |
			(strcmp(hashed, "ports") ? 0 : RXH_L4_B_0_1 | RXH_L4_B_2_3);
	} else if (*command == ETHTOOL_GCHANNELS && !strcmp(kind, "combined")) {
		channels->max_combined = CHANNELS;
		channels->combined_count = used;
	} else if (*command == ETHTOOL_GCHANNELS) {
		channels->max_rx = channels->max_tx = CHANNELS;
		channels->rx_count = channels->tx_count = used;
	} else {
		return 0;
	}
	return 1;
}

int ioctl(int fd, unsigned long request, ...)
{
	struct ifreq *argument;
	va_list args;

	va_start(args, request);
	argument = va_arg(args, struct ifreq *);
	va_end(args);
	if (request == SIOCETHTOOL && answer(argument->ifr_data))
		return 0;
	return (int)syscall(SYS_ioctl, fd, request, argument);
}
