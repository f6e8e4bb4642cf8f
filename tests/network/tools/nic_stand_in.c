// SPDX-License-Identifier: MIT
/*
 * Preloaded, this answers ethtool's requests as a NIC with eight channels would. The variable NIC
 * has four words: its driver, "combined" or "split", the channels in use, and "ports" if its hash
 * of UDP includes those. NIC_STRIDING, "on" or "off", gives it that private flag of mlx5's. With
 * NIC_OLD_KERNEL set, the kernel does not say what XDP can do, as before Linux 6.3.
 */
#include <libmnl/libmnl.h>
#include <linux/ethtool.h>
#include <linux/ethtool_netlink.h>
#include <linux/genetlink.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHANNELS 8

/* The type of the reply that the next read gets ahead of the kernel's own, or 0. */
static __u16 flags_due;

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

static bool is_generic_netlink(int fd)
{
	int domain = 0, protocol = 0;
	socklen_t size = sizeof(int);

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
	getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
	return domain == AF_NETLINK && protocol == NETLINK_GENERIC;
}

ssize_t mnl_socket_sendto(const struct mnl_socket *nl, const void *req, size_t siz)
{
	const struct nlmsghdr *message = req;
	const struct genlmsghdr *header = mnl_nlmsg_get_payload(message);
	const int fd = mnl_socket_get_fd(nl);

	if (!is_generic_netlink(fd))
		return send(fd, req, siz, 0);
	if (message->nlmsg_type == GENL_ID_CTRL) {
		const char *family =
			mnl_attr_get_str(mnl_nlmsg_get_payload_offset(message, GENL_HDRLEN));

		if (getenv("NIC_OLD_KERNEL") && !strcmp(family, "netdev"))
			return -1;
	} else if (header->cmd == ETHTOOL_MSG_PRIVFLAGS_GET && getenv("NIC_STRIDING")) {
		flags_due = message->nlmsg_type;
	}
	return send(fd, req, siz, 0);
}

static void put_flag(struct nlmsghdr *reply, const char *name, bool on)
{
	struct nlattr *bit = mnl_attr_nest_start(reply, ETHTOOL_A_BITSET_BITS_BIT);

	mnl_attr_put_strz(reply, ETHTOOL_A_BITSET_BIT_NAME, name);
	if (on)
		mnl_attr_put(reply, ETHTOOL_A_BITSET_BIT_VALUE, 0, "");
	mnl_attr_nest_end(reply, bit);
}

/* The kernel lists every private flag, and gives a value only to those that are on. */
ssize_t mnl_socket_recvfrom(const struct mnl_socket *nl, void *buf, size_t siz)
{
	struct nlattr *set, *bits;
	struct nlmsghdr *reply;

	if (!flags_due)
		return recv(mnl_socket_get_fd(nl), buf, siz, 0);
	reply = mnl_nlmsg_put_header(buf);
	reply->nlmsg_type = flags_due;
	flags_due = 0;
	mnl_nlmsg_put_extra_header(reply, GENL_HDRLEN);
	set = mnl_attr_nest_start(reply, ETHTOOL_A_PRIVFLAGS_FLAGS);
	bits = mnl_attr_nest_start(reply, ETHTOOL_A_BITSET_BITS);
	put_flag(reply, "rx_cqe_moder", true);
	put_flag(reply, "rx_striding_rq", !strcmp(getenv("NIC_STRIDING") ?: "", "on"));
	put_flag(reply, "xdp_tx_mpwqe", true);
	mnl_attr_nest_end(reply, bits);
	mnl_attr_nest_end(reply, set);
	return reply->nlmsg_len;
}
