/* SPDX-License-Identifier: MIT */
/* Putting the fragments of servers' replies together. It does no I/O. */
#ifndef WEIR_CONTROL_REASSEMBLY_H
#define WEIR_CONTROL_REASSEMBLY_H

#include <stddef.h>
#include <stdint.h>

#include "layout/kernel_path.h"

#define MAX_ASSEMBLIES 256

struct assembly;

/* All zeros is an empty one. */
struct reassembly {
	struct assembly *open[MAX_ASSEMBLIES];
	unsigned int count;
	struct assembly *whole; /* the last that was completed */
	__u32 lost;		/* replies given up, which the owner may count and clear */
};

struct whole_reply {
	struct weir_path back; /* leads to its sender */
	const __u8 *payload;   /* good until the next call; NULL if there is no reply yet */
	size_t length;
};

/* Takes a fragment, in any order, and returns the reply that it completes. */
struct whole_reply reassembly_add(struct reassembly *reassembly, const struct weir_parcel *parcel,
				  const void *bytes, size_t length, uint64_t now);
/* Gives up what has waited too long for the rest. */
void reassembly_expire(struct reassembly *reassembly, uint64_t now);
void reassembly_free(struct reassembly *reassembly);

#endif
