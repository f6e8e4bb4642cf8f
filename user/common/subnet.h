/* SPDX-License-Identifier: MIT */
/* Subnets, and lists of them, as users write them: 10.0.0.0/8,fd00::/64,192.0.2.7. */
#pragma once

#include "common/address.h"
#include "layout/service.h"

#define SUBNET_BITS 128

/* length counts as in the address's own family: up to 32 for IPv4. */
struct weir_subnet subnet_around(struct weir_addr addr, unsigned int length);
bool subnet_holds(const struct weir_subnet *subnet, const struct weir_addr *addr);
bool subnets_hold(const struct weir_subnets *subnets, const struct weir_addr *addr);

/* Commas or spaces separate the subnets, and "none" is the empty list. */
int subnets_parse(const char *list, struct weir_subnets *subnets);

struct subnets_text {
	char text[WEIR_MAX_SUBNETS * (INET6_ADDRSTRLEN + sizeof("/128,"))];
};

struct subnets_text subnets_text(const struct weir_subnets *subnets);
