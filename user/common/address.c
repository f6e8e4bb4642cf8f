// SPDX-License-Identifier: MIT
#include "common/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"

#define IPV4_OFFSET 12

static const struct weir_addr ipv4_prefix = { .bytes = { [10] = 0xff, [11] = 0xff } };

int addr_family(const struct weir_addr *addr)
{
	return memcmp(addr, &ipv4_prefix, IPV4_OFFSET) != 0 ? AF_INET6 : AF_INET;
}

const void *addr_bytes(const struct weir_addr *addr, size_t *length)
{
	size_t offset = addr_family(addr) == AF_INET ? IPV4_OFFSET : 0;

	*length = sizeof(addr->bytes) - offset;
	return addr->bytes + offset;
}

struct weir_addr addr_from_bytes(int family, const void *bytes)
{
	size_t offset = family == AF_INET ? IPV4_OFFSET : 0;
	struct weir_addr addr = ipv4_prefix;

	memcpy(addr.bytes + offset, bytes, sizeof(addr.bytes) - offset);
	return addr;
}

bool addr_is_loopback(const struct weir_addr *addr)
{
	return addr_family(addr) == AF_INET ? addr->bytes[IPV4_OFFSET] == IN_LOOPBACKNET :
					      IN6_IS_ADDR_LOOPBACK(addr);
}

bool addr_is_multicast(const struct weir_addr *addr)
{
	return addr_family(addr) == AF_INET ? IN_MULTICAST((__u32)addr->bytes[IPV4_OFFSET] << 24) :
					      IN6_IS_ADDR_MULTICAST(addr);
}

bool addr_equal(const struct weir_addr *a, const struct weir_addr *b)
{
	return !memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

bool endpoint_equal(const struct weir_endpoint *a, const struct weir_endpoint *b)
{
	return a->port == b->port && addr_equal(&a->addr, &b->addr);
}

struct weir_endpoint endpoint_from_socket(const struct sockaddr *address)
{
	const struct sockaddr_in6 *v6 = (const void *)address;
	const struct sockaddr_in *v4 = (const void *)address;

	if (address->sa_family == AF_INET)
		return (struct weir_endpoint){ addr_from_bytes(AF_INET, &v4->sin_addr),
					       ntohs(v4->sin_port) };
	return (struct weir_endpoint){ addr_from_bytes(AF_INET6, &v6->sin6_addr),
				       ntohs(v6->sin6_port) };
}

socklen_t endpoint_to_socket(const struct weir_endpoint *endpoint, union socket_address *address)
{
	size_t length;
	const void *bytes = addr_bytes(&endpoint->addr, &length);

	memset(address, 0, sizeof(*address));
	address->any.sa_family = addr_family(&endpoint->addr);
	if (address->any.sa_family == AF_INET) {
		address->v4.sin_port = htons(endpoint->port);
		memcpy(&address->v4.sin_addr, bytes, sizeof(address->v4.sin_addr));
		return sizeof(address->v4);
	}
	address->v6.sin6_port = htons(endpoint->port);
	memcpy(&address->v6.sin6_addr, bytes, sizeof(address->v6.sin6_addr));
	return sizeof(address->v6);
}

struct address_text addr_text(const struct weir_addr *addr)
{
	struct address_text out;
	size_t length;

	inet_ntop(addr_family(addr), addr_bytes(addr, &length), out.text, sizeof(out.text));
	return out;
}

struct address_text endpoint_text(const struct weir_endpoint *endpoint)
{
	bool v6 = addr_family(&endpoint->addr) == AF_INET6;
	struct address_text out;

	snprintf(out.text, sizeof(out.text), "%s%.*s%s:%hu", v6 ? "[" : "", INET6_ADDRSTRLEN - 1,
		 addr_text(&endpoint->addr).text, v6 ? "]" : "", (unsigned short)endpoint->port);
	return out;
}

/* Cuts text, in place, into its host and its ports. ports is NULL if there are none. */
static bool split_host(char *text, char **host, char **ports)
{
	char *end;

	*host = text;
	if (*text == '[') {
		end = strchr(text, ']');
		if (!end || (end[1] && end[1] != ':'))
			return false;
		*host = text + 1;
		*end++ = '\0';
	} else {
		end = strchrnul(text, ':');
	}
	*ports = *end ? end + 1 : NULL;
	*end = '\0';
	return **host && !(*ports && strchr(*ports, ':'));
}

/* Leaves out link-local addresses, which nss-myhostname and mDNS give for a host's name. */
static int resolve(const char *host, struct addresses *all)
{
	struct addrinfo hints = { .ai_socktype = SOCK_DGRAM }, *found;
	struct in_addr ipv4;
	int err;

	/* getaddrinfo() would take 10.1.2 for 10.1.0.2, and ask DNS about 10.1.2.300. */
	if (!host[strspn(host, "0123456789.")] && inet_pton(AF_INET, host, &ipv4) != 1)
		return fail(EINVAL, "'%s' is no IPv4 address", host);
	if (strchr(host, ':'))
		hints.ai_flags = AI_NUMERICHOST;
	err = getaddrinfo(host, NULL, &hints, &found);
	if (err)
		return fail(hints.ai_flags ? EINVAL : EHOSTUNREACH, "cannot resolve '%s': %s", host,
			    gai_strerror(err));
	all->count = 0;
	for (const struct addrinfo *one = found; one && all->count < ARRAY_SIZE(all->at);
	     one = one->ai_next) {
		all->at[all->count] = endpoint_from_socket(one->ai_addr).addr;
		all->count += !IN6_IS_ADDR_LINKLOCAL(&all->at[all->count]);
	}
	freeaddrinfo(found);
	if (!all->count)
		return fail(EINVAL, "'%s' is link-local; use a global or unique local address",
			    host);
	return 0;
}

static int parse(const char *text, unsigned int default_port, struct weir_endpoint *endpoint,
		 unsigned int *last_port, struct addresses *all)
{
	const char *form = last_port ? ":PORT[-PORT]" : default_port ? "[:PORT]" : ":PORT";
	uint64_t first = default_port, last = default_port;
	char copy[NI_MAXHOST], *host, *ports;
	int err;

	if (snprintf(copy, sizeof(copy), "%s", text) >= (int)sizeof(copy) ||
	    !split_host(copy, &host, &ports) || (!ports && !default_port))
		return fail(EINVAL, "'%s' is not of the form HOST%s or [IPV6]%s", text, form, form);
	if (ports && (!parse_range(ports, 1, UINT16_MAX, &first, &last) ||
		      (!last_port && strchr(ports, '-'))))
		return fail(EINVAL, "bad port in '%s': ports go from 1 to 65535%s", text,
			    last_port ? ", and a range starts with the lower" : "");
	endpoint->port = first;
	if (last_port)
		*last_port = last;
	err = resolve(host, all);
	if (!err)
		endpoint->addr = all->at[0];
	return err;
}

int endpoint_parse(const char *text, unsigned int default_port, struct weir_endpoint *endpoint,
		   unsigned int *last_port)
{
	struct addresses all;

	return parse(text, default_port, endpoint, last_port, &all);
}

int endpoint_parse_shared(const char *text, unsigned int default_port,
			  struct weir_endpoint *endpoint, struct addresses *all)
{
	struct addresses own, *found = all ?: &own;
	int err = parse(text, default_port, endpoint, NULL, found);
	struct weir_addr source;

	for (unsigned int i = 1; !err && i < found->count; i++) {
		const struct weir_endpoint other = { found->at[i], endpoint->port };

		if (addr_family(&endpoint->addr) != AF_INET &&
		    addr_family(&other.addr) == AF_INET && !endpoint_find_source(&other, &source))
			*endpoint = other;
	}
	return err;
}

int endpoint_find_source(const struct weir_endpoint *to, struct weir_addr *source)
{
	scoped_fd fd = socket(addr_family(&to->addr), SOCK_DGRAM | SOCK_CLOEXEC, 0);
	union socket_address address;
	socklen_t length = endpoint_to_socket(to, &address);

	if (fd < 0 || connect(fd, &address.any, length) || getsockname(fd, &address.any, &length))
		return surely_negative(-errno);
	*source = endpoint_from_socket(&address.any).addr;
	return 0;
}
