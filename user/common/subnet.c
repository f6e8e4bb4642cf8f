// SPDX-License-Identifier: MIT
#include "common/subnet.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"

/* How many bits come before the address's own: Weir keeps an IPv4 address mapped into IPv6. */
static unsigned int leading_bits(const struct weir_addr *addr)
{
	size_t length;

	addr_bytes(addr, &length);
	return SUBNET_BITS - 8 * length;
}

static struct weir_addr first_bits(struct weir_addr addr, unsigned int count)
{
	for (unsigned int bit = count; bit < SUBNET_BITS; bit++)
		addr.bytes[bit / 8] &= ~(0x80 >> bit % 8);
	return addr;
}

struct weir_subnet subnet_around(struct weir_addr addr, unsigned int length)
{
	length += leading_bits(&addr);
	return (struct weir_subnet){ first_bits(addr, length), length };
}

bool subnet_holds(const struct weir_subnet *subnet, const struct weir_addr *addr)
{
	const struct weir_addr start = first_bits(*addr, subnet->length);

	return addr_equal(&start, &subnet->addr);
}

bool subnets_hold(const struct weir_subnets *subnets, const struct weir_addr *addr)
{
	for (unsigned int i = 0; i < subnets->count; i++)
		if (subnet_holds(&subnets->at[i], addr))
			return true;
	return false;
}

static int subnet_parse(const char *text, int length, struct weir_subnet *subnet)
{
	char copy[2 * INET6_ADDRSTRLEN], *slash = copy;
	struct in6_addr bytes;
	struct weir_addr addr;
	unsigned int most;
	uint64_t bits;
	int family;

	snprintf(copy, sizeof(copy), "%.*s", length, text);
	strsep(&slash, "/");
	family = strchr(copy, ':') ? AF_INET6 : AF_INET;
	if (inet_pton(family, copy, &bytes) != 1)
		return fail(EINVAL,
			    "'%.*s' is no address or subnet, such as 10.0.0.0/8 or fd00::/64",
			    length, text);
	addr = addr_from_bytes(family, &bytes);
	bits = most = SUBNET_BITS - leading_bits(&addr);
	if (slash && !parse_number(slash, 0, most, &bits))
		return fail(EINVAL, "'%.*s' needs a length from 0 to %u after its slash", length,
			    text, most);
	*subnet = subnet_around(addr, bits);
	/* 10.1.2.3/8 may mean the host or its subnet, and a wrong guess would admit too many. */
	if (!addr_equal(&subnet->addr, &addr))
		return fail(
			EINVAL,
			"'%.*s' is not the start of its subnet; write %s/%u, or %s for that host alone",
			length, text, addr_text(&subnet->addr).text, (unsigned int)bits, copy);
	return 0;
}

int subnets_parse(const char *list, struct weir_subnets *subnets)
{
	int err = 0;

	*subnets = (struct weir_subnets){ 0 };
	if (!strcasecmp(list, "none"))
		return 0;
	while (!err && *(list += strspn(list, ", "))) {
		size_t length = strcspn(list, ", ");

		if (subnets->count == WEIR_MAX_SUBNETS)
			return fail(EINVAL, "a list takes at most %d subnets", WEIR_MAX_SUBNETS);
		err = subnet_parse(list, (int)length, &subnets->at[subnets->count++]);
		list += length;
	}
	return err || subnets->count ?
		       err :
		       fail(EINVAL, "the list is empty; name subnets, or write none");
}

struct subnets_text subnets_text(const struct weir_subnets *subnets)
{
	struct subnets_text out = { "" };
	size_t used = 0;

	for (unsigned int i = 0; i < subnets->count; i++) {
		const struct weir_subnet *subnet = &subnets->at[i];

		used += snprintf(out.text + used, sizeof(out.text) - used, "%s%s/%u", i ? "," : "",
				 addr_text(&subnet->addr).text,
				 subnet->length - leading_bits(&subnet->addr));
	}
	return out;
}
