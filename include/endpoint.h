/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One form of address for both IP versions. */
#ifndef WEIR_ENDPOINT_H
#define WEIR_ENDPOINT_H

#include <linux/types.h>

/* An IPv4 address is held as ::ffff:a.b.c.d. */
struct weir_addr {
	__u8 bytes[16];
} __attribute__((aligned(4)));

struct weir_endpoint {
	struct weir_addr addr;
	__u32 port;
};

#endif
