// SPDX-License-Identifier: MIT
#include "common/facts.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "common/util.h"

#define BITS_PER_MBIT	 1000000ULL
#define ROUTE_ANSWER_LEN 1024
#define LINE_LEN	 256

/* The columns of the first line of /proc/stat. */
enum {
	TICKS_USER,
	TICKS_NICE,
	TICKS_SYSTEM,
	TICKS_IDLE,
	TICKS_IO_WAIT,
	TICKS_IRQ,
	TICKS_SOFTIRQ,
	TICKS_COLUMNS
};

void facts_add(struct facts *facts, const char *name, const char *format, ...)
{
	const size_t used = strlen(facts->text), room = sizeof(facts->text) - used;
	struct fact fact;
	va_list args;

	va_start(args, format);
	vsnprintf(fact.value, sizeof(fact.value), format, args);
	va_end(args);
	*strchrnul(fact.value, '\n') = '\0';
	if (snprintf(facts->text + used, room, "%s %s\n", name, fact.value) >= (int)room)
		facts->text[used] = '\0';
}

void facts_add_total(struct facts *facts, const char *name, uint64_t total)
{
	if (total)
		facts_add(facts, name, "%llu", (unsigned long long)total);
}

bool facts_next(const char **cursor, struct fact *fact)
{
	const char *line = *cursor, *end = strchr(line, '\n');
	const char *value = end ? memchr(line, ' ', end - line) : NULL;

	if (!value)
		return false;
	snprintf(fact->name, sizeof(fact->name), "%.*s", (int)(value - line), line);
	snprintf(fact->value, sizeof(fact->value), "%.*s", (int)(end - value - 1), value + 1);
	*cursor = end + 1;
	return true;
}

struct fact facts_find(const struct facts *facts, const char *name)
{
	struct fact fact;

	for (const char *cursor = facts->text; facts_next(&cursor, &fact);)
		if (!strcmp(fact.name, name))
			return fact;
	return (struct fact){ 0 };
}

uint64_t facts_number(const struct facts *facts, const char *name)
{
	return strtoull(facts_find(facts, name).value, NULL, 10);
}

static struct key key_for(const struct key *key, __u64 nonce)
{
	struct key derived;

	crypto_generichash(derived.digest, sizeof(derived.digest), (const __u8 *)&nonce,
			   sizeof(nonce), key->digest, sizeof(key->digest));
	return derived;
}

void facts_seal(struct sealed_facts *sealed, const struct facts *facts, const struct key *key,
		__u64 nonce)
{
	randombytes_buf(sealed->nonce, sizeof(sealed->nonce));
	crypto_secretbox_easy(sealed->box, (const __u8 *)facts, sizeof(*facts), sealed->nonce,
			      key_for(key, nonce).digest);
}

bool facts_open(struct facts *facts, const struct sealed_facts *sealed, const struct key *key,
		__u64 nonce)
{
	if (crypto_secretbox_open_easy((__u8 *)facts, sealed->box, sizeof(sealed->box),
				       sealed->nonce, key_for(key, nonce).digest))
		return false;
	facts->text[sizeof(facts->text) - 1] = '\0';
	return true;
}

static bool ask_interface(const char *interface, unsigned long command, struct ifreq *request)
{
	scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	snprintf(request->ifr_name, sizeof(request->ifr_name), "%s", interface);
	return fd >= 0 && !ioctl(fd, command, request);
}

bool ethtool_ask(const char *interface, void *command)
{
	return ask_interface(interface, SIOCETHTOOL, &(struct ifreq){ .ifr_data = command });
}

uint64_t ethtool_rate(const char *interface)
{
	struct ethtool_cmd settings = { .cmd = ETHTOOL_GSET };
	__u32 mbit_per_s = ethtool_ask(interface, &settings) ? ethtool_cmd_speed(&settings) : 0;

	return mbit_per_s == (__u32)SPEED_UNKNOWN ? 0 : mbit_per_s * BITS_PER_MBIT;
}

static unsigned int interface_mtu(const char *interface)
{
	struct ifreq request = { 0 };

	return ask_interface(interface, SIOCGIFMTU, &request) ? request.ifr_mtu : 0;
}

struct way_out way_out_to(const struct weir_addr *to)
{
	scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct way_out out = { "", 0 };
	size_t length;
	const void *bytes = addr_bytes(to, &length);
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct rtattr first;
		char rest[ROUTE_ANSWER_LEN];
	} message = { { NLMSG_SPACE(sizeof(struct rtmsg)) + RTA_LENGTH(length), RTM_GETROUTE,
			.nlmsg_flags = NLM_F_REQUEST },
		      { .rtm_family = addr_family(to) },
		      { RTA_LENGTH(length), RTA_DST },
		      "" };
	ssize_t left;

	memcpy(message.rest, bytes, length);
	if (fd < 0 || send(fd, &message, message.header.nlmsg_len, 0) < 0)
		return out;
	left = recv(fd, &message, sizeof(message), 0) - (ssize_t)NLMSG_SPACE(sizeof(message.route));
	for (struct rtattr *attr = RTM_RTA(NLMSG_DATA(&message));
	     message.header.nlmsg_type == RTM_NEWROUTE && RTA_OK(attr, left);
	     attr = RTA_NEXT(attr, left))
		if (attr->rta_type == RTA_OIF && if_indextoname(*(__u32 *)RTA_DATA(attr), out.name))
			out.mtu = interface_mtu(out.name);
	return out;
}

/* Reads the numbers that follow the label, in the last line of a file that begins with it. */
static void read_row(const char *path, const char *label, uint64_t *numbers, size_t count)
{
	FILE *file = fopen(path, "re");
	char line[LINE_LEN];

	memset(numbers, 0, count * sizeof(*numbers));
	while (file && fgets(line, sizeof(line), file)) {
		char *at = line + strlen(label);

		for (size_t i = 0; i < count && !strncmp(line, label, strlen(label)); i++)
			numbers[i] = strtoull(at, &at, 10);
	}
	if (file)
		fclose(file);
}

/* XDP and TC programs run in soft interrupts, so their time belongs to no process. */
static void add_cpu_time(struct facts *facts)
{
	const uint64_t tick_ms = 1000 / sysconf(_SC_CLK_TCK);
	uint64_t ticks[TICKS_COLUMNS], interrupts;

	read_row("/proc/stat", "cpu ", ticks, TICKS_COLUMNS);
	interrupts = ticks[TICKS_IRQ] + ticks[TICKS_SOFTIRQ];
	facts_add_total(facts, FACT_COUNT "ms", now_ns() / NS_PER_MS);
	facts_add_total(facts, FACT_COUNT "interrupt_ms", interrupts * tick_ms);
	facts_add_total(facts, FACT_COUNT "busy_ms",
			(ticks[TICKS_USER] + ticks[TICKS_NICE] + ticks[TICKS_SYSTEM] + interrupts) *
				tick_ms);
}

static void add_drops(struct facts *facts, const char *interface)
{
	uint64_t ipv4[3], ipv6; /* InDatagrams, NoPorts and InErrors; and the last of those */
	struct ifaddrs *all;

	read_row("/proc/net/snmp", "Udp:", ipv4, ARRAY_SIZE(ipv4));
	read_row("/proc/net/snmp6", "Udp6InErrors", &ipv6, 1);
	facts_add_total(facts, FACT_DROPS "udp_sockets", ipv4[2] + ipv6);
	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		const struct rtnl_link_stats *link = one->ifa_data;

		if (!link || strcmp(one->ifa_name, interface) != 0)
			continue;
		facts_add_total(facts, FACT_DROPS "nic_rx",
				(uint64_t)link->rx_dropped + link->rx_missed_errors +
					link->rx_errors);
		facts_add_total(facts, FACT_DROPS "nic_tx",
				(uint64_t)link->tx_dropped + link->tx_errors);
	}
	freeifaddrs(all);
}

static void add_interface(struct facts *facts, const char *interface)
{
	struct ethtool_channels channels = { .cmd = ETHTOOL_GCHANNELS };
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	struct ethtool_value gro = { .cmd = ETHTOOL_GGRO };

	facts_add(facts, "interface", "%s", interface);
	if (ethtool_ask(interface, &driver))
		facts_add(facts, "driver", "%.*s", (int)sizeof(driver.driver), driver.driver);
	if (driver.fw_version[0])
		facts_add(facts, "firmware", "%.*s", (int)sizeof(driver.fw_version),
			  driver.fw_version);
	facts_add(facts, "mtu", "%u", interface_mtu(interface));
	facts_add_total(facts, "link_mbit", ethtool_rate(interface) / BITS_PER_MBIT);
	if (ethtool_ask(interface, &channels))
		facts_add_total(facts, "channels", channels.rx_count + channels.combined_count);
	if (ethtool_ask(interface, &gro))
		facts_add(facts, "gro", "%s", gro.data ? "on" : "off");
}

void facts_add_host(struct facts *facts, const char *release, const char *interface)
{
	struct utsname system;

	facts_add(facts, "weir", "%s", release ?: "unknown");
	if (!uname(&system))
		facts_add(facts, "kernel", "%s %s", system.release, system.machine);
	facts_add_total(facts, "cpus", sysconf(_SC_NPROCESSORS_ONLN));
	add_interface(facts, interface);
	add_cpu_time(facts);
	add_drops(facts, interface);
}
