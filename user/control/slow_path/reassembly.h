/* SPDX-License-Identifier: MIT */
/* Putting together the fragments that the XDP program copies. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "layout/slow_path.h"

#define MAX_ASSEMBLIES 256

struct assembly;

/* All zeros is an empty one. */
struct reassembly {
	struct assembly *open[MAX_ASSEMBLIES];
	unsigned int count;
	struct assembly *whole; /* the last that was completed */
	__u32 lost;		/* datagrams given up, which the owner may count and clear */
};

struct whole_datagram {
	struct weir_path back; /* leads to its sender */
	const __u8 *payload;   /* good until the next call; NULL if there is none yet */
	size_t length;
	bool request; /* and not a reply */
};

/* Takes a fragment, in any order, and returns the datagram that it completes. */
struct whole_datagram reassembly_add(struct reassembly *reassembly,
				     const struct weir_parcel *record, const void *bytes,
				     size_t length, uint64_t now);
/* Gives up what has waited too long for the rest. */
void reassembly_expire(struct reassembly *reassembly, uint64_t now);
void reassembly_free(struct reassembly *reassembly);
