/* SPDX-License-Identifier: MIT */
/* Building and taking apart UDP frames, independently of the BPF programs' own code. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "layout.h"

#define FRAME_MAX 9216

enum checksum_kind {
	CHECKSUM_VALID,
	CHECKSUM_ABSENT,
	CHECKSUM_DEFERRED, /* only the pseudo-header's sum, as a veth leaves it */
	CHECKSUM_WRONG,
};

struct test_frame {
	__u8 bytes[FRAME_MAX];
	size_t length;
};

struct frame_style {
	enum checksum_kind checksum;
	/* Bytes of IPv4 options or of an IPv6 destination options header: a multiple of 8. */
	unsigned int options;
	bool first_fragment;
	unsigned int outer_vlan; /* a tag before the path's own */
};

/* What a frame that the box sent holds. */
struct frame_view {
	struct weir_path path; /* local is the source; ifindex is not set */
	enum checksum_kind checksum;
	bool ip_header_valid;
	bool ip_length_valid; /* the IP packet ends where the UDP datagram does */
	const __u8 *payload;
	size_t length;
};

/* A frame that comes to the box, from path->peer. style may be NULL. */
void frame_build(struct test_frame *frame, const struct weir_path *path, const void *payload,
		 size_t length, const struct frame_style *style);
/* Returns false if the frame is not whole UDP. */
bool frame_view(const struct test_frame *frame, struct frame_view *view);

/* The same for frames of any size, such as batches. The first returns the frame's length. */
size_t frame_build_at(__u8 *bytes, const struct weir_path *path, const void *payload, size_t length,
		      const struct frame_style *style);
bool frame_view_at(const __u8 *bytes, size_t length, struct frame_view *view);
