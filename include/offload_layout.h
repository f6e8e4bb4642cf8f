/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The maps of the offload program, which live on the NIC. Its firmware takes at most 64 bytes for
 * a key and its value together, and the program may read a value only at fixed offsets.
 */
#ifndef WEIR_OFFLOAD_LAYOUT_H
#define WEIR_OFFLOAD_LAYOUT_H

#include "layout.h"

#define WEIR_HW_MAX_QUEUES 64
#define WEIR_HW_MAX_TYPES  4096
/* Each group of each service has a row of cells, which hold its receive queues. */
#define WEIR_HW_CELLS (WEIR_MAX_SERVICES * WEIR_MAX_GROUPS * WEIR_HW_MAX_QUEUES)

struct weir_hw_group {
	__u32 first_cell;
	__u16 count;
	__u16 reserved;
};

/* By listen address. */
struct weir_hw_service {
	__u32 index;
	enum weir_protocol protocol;
	struct weir_field type_at;
	struct weir_hw_group default_group;
};

/* The key of a group. Only types outside the default group have an entry. */
struct weir_hw_type {
	__u64 value; /* a raw type itself, or a memcached type's number */
	__u32 service;
	__u32 reserved;
};

#endif
