/* SPDX-License-Identifier: MIT */
/* What a row of a packet test expects: a verdict, the counters that move, and the bytes sent. */
#pragma once

#include "support/box.h"
#include "support/test.h"

/* Sets of counters, as masks. */
#define COUNTER_BIT(field) (1ULL << offsetof(struct weir_counters, field) / sizeof(__u64))
#define EVENT(name)	   COUNTER_BIT(packets.name)
#define REASON(name)	   COUNTER_BIT(drops.name)

/* Names the row for the failures that follow. */
__attribute__((format(printf, 1, 2))) void begin_row(const char *format, ...);
const char *row_name(void);

#define expect(condition)                                                    \
	do {                                                                 \
		if (!(condition))                                            \
			fail_msg("%s: expected %s", row_name(), #condition); \
	} while (0)

/* Since before, each counter in moved has gone up by one, and no other has changed. */
void expect_counted(const struct box *box, const struct weir_counters *before, uint64_t moved);
/* Runs the frame. One that passes to the kernel must be unchanged. */
void expect_run(const struct box *box, struct test_frame *frame, int verdict, uint64_t moved);
/* The frame is addressed along path, with good headers. */
struct frame_view expect_addressed(const struct test_frame *frame, const struct weir_path *path,
				   enum checksum_kind checksum);
void expect_payload(const struct frame_view *view, const void *payload, size_t length);

/* The same bytes for the same seed. */
void fill_bytes(void *bytes, size_t length, uint64_t seed);
