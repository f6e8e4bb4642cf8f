// SPDX-License-Identifier: MIT
#include "support/expect.h"

#include <stdio.h>

#include "support/vectors.h"

#define COUNTER_NAME(name, meaning) #name,

static const char *const counter_names[] = { WEIR_EVENTS(COUNTER_NAME)
						     WEIR_DROP_REASONS(COUNTER_NAME) };
static char row[128];

void begin_row(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(row, sizeof(row), format, args);
	va_end(args);
}

const char *row_name(void)
{
	return row;
}

void expect_counted(const struct box *box, const struct weir_counters *before, uint64_t moved)
{
	struct weir_counters after = box_counters(box);
	__u64 then[ARRAY_SIZE(counter_names)], now[ARRAY_SIZE(counter_names)];

	memcpy(then, before, sizeof(then));
	memcpy(now, &after, sizeof(now));
	for (size_t i = 0; i < ARRAY_SIZE(counter_names); i++)
		if (now[i] - then[i] != (moved >> i & 1))
			fail_msg("%s: the counter %s went up by %llu", row, counter_names[i],
				 now[i] - then[i]);
}

void expect_run(const struct box *box, struct test_frame *frame, int verdict, uint64_t moved)
{
	struct weir_counters before = box_counters(box);
	size_t length = frame->length;
	__u8 sent[FRAME_MAX];
	int got;

	memcpy(sent, frame->bytes, length);
	got = box_run(box, frame);
	expect_counted(box, &before, moved);
	if (got != verdict)
		fail_msg("%s: the verdict is %d, not %d", row, got, verdict);
	expect(frame->length == length);
	if (verdict == XDP_PASS)
		expect(!memcmp(frame->bytes, sent, length));
}

struct frame_view expect_addressed(const struct test_frame *frame, const struct weir_path *path,
				   enum checksum_kind checksum)
{
	struct frame_view view;

	expect(frame_view(frame, &view));
	expect(endpoint_equal(&view.path.local, &path->local));
	expect(endpoint_equal(&view.path.peer, &path->peer));
	expect(!memcmp(view.path.local_mac, path->local_mac, sizeof(path->local_mac)));
	expect(!memcmp(view.path.next_hop_mac, path->next_hop_mac, sizeof(path->next_hop_mac)));
	expect(view.path.vlan == path->vlan);
	expect(view.ip_header_valid);
	expect(view.checksum == checksum);
	return view;
}

void expect_payload(const struct frame_view *view, const void *payload, size_t length)
{
	expect(view->length == length);
	expect(!memcmp(view->payload, payload, length));
}

void fill_bytes(void *bytes, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
		uint64_t word = vectors_mix((seed << 20) + at + 1);

		memcpy((__u8 *)bytes + at, &word, MIN(sizeof(word), length - at));
	}
}
