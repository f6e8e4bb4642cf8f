/* SPDX-License-Identifier: MIT */
/*
 * Converts addresses between text, the form that sockets take, and struct weir_addr, which holds an
 * IPv4 address mapped into IPv6. An endpoint is an address with a port.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "endpoint.h"

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535@65535")];
};

/*
 * Reads HOST:PORT or [IPV6]:PORT. The port may be left out if default_port is not 0, and may be a
 * range PORT-PORT if last_port is not NULL.
 */
int endpoint_parse(const char *text, unsigned int default_port, struct weir_endpoint *endpoint,
		   unsigned int *last_port);

/* The addresses that a name has, or the first so many. */
struct addresses {
	struct weir_addr at[16];
	unsigned int count;
};

/*
 * The same for a name that all the hosts of a job resolve. They must arrive at one IP version
 * whatever order each resolver prefers, so this takes an IPv4 address if there is a route to one.
 * all may be NULL.
 */
int endpoint_parse_shared(const char *text, unsigned int default_port,
			  struct weir_endpoint *endpoint, struct addresses *all);
/* The address that this host would send from. It sends nothing, and records no sentence. */
int endpoint_find_source(const struct weir_endpoint *to, struct weir_addr *source);

struct address_text endpoint_text(const struct weir_endpoint *endpoint);
struct address_text addr_text(const struct weir_addr *addr);

bool addr_is_loopback(const struct weir_addr *addr);
bool addr_is_multicast(const struct weir_addr *addr);
bool addr_equal(const struct weir_addr *a, const struct weir_addr *b);
bool endpoint_equal(const struct weir_endpoint *a, const struct weir_endpoint *b);

/* AF_INET or AF_INET6. */
int addr_family(const struct weir_addr *addr);
/* The address in its family's own form, of 4 or 16 bytes. */
const void *addr_bytes(const struct weir_addr *addr, size_t *length);
struct weir_addr addr_from_bytes(int family, const void *bytes);

struct weir_endpoint endpoint_from_socket(const struct sockaddr *address);
/* Returns the length to pass along with address. */
socklen_t endpoint_to_socket(const struct weir_endpoint *endpoint, union socket_address *address);
