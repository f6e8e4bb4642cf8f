// SPDX-License-Identifier: MIT
/* A request and its reply on their way through the box: fields, checksums, and ways out. */
#include <bpf/bpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include "control/attach/modes.h"
#include "control/datapath/egress.h"
#include "control/service/queues.h"
#include "control/state/map.h"
#include "support/test_service.h"

#define LENGTH 40
/* More frames than the box keeps routes for. */
#define MANY_HANDOFFS 1024

static const struct weir_field first_byte = { 0, 1 }, usual_id = { 2, 4 };
static __u8 payload[FRAME_MAX];

static void open_service(int family)
{
	test_service_open(raw_service(first_byte, usual_id), family, 1);
}

static void round_trip(const struct weir_path *client, size_t length,
		       const struct frame_style *style)
{
	struct forwarded request = expect_forwarded(client, payload, length, style);

	expect_returned(&request, payload, length, style);
}

static void with_every_checksum(size_t length, unsigned int options)
{
	const struct weir_path client = client_path(1);

	for (int checksum = 0; checksum <= CHECKSUM_WRONG; checksum++) {
		const struct frame_style style = { .checksum = checksum, .options = options };

		round_trip(&client, length, &style);
	}
}

/* Changes a live service, since making a new one waits for the kernel's readers. */
static void set_fields(struct weir_field type_at, struct weir_field id_at,
		       unsigned int reply_offset)
{
	struct weir_service *config = &fixture.service.config;

	config->type_at = type_at;
	config->id_at = id_at;
	config->reply_id_at = (struct weir_field){ reply_offset, id_at.length };
	publish();
}

TEST(ids_of_every_length_and_place)
{
	open_service(AF_INET);
	for (unsigned int length = 1; length <= WEIR_MAX_FIELD_LEN; length++) {
		const unsigned int offsets[] = { 1, 2, 63, WEIR_MAX_FIELD_END - length };

		for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
			const struct weir_field id = { offsets[i], length };
			const uint64_t values[] = { 0, UINT64_MAX, 0x8123456789abcdef };

			set_fields(first_byte, id, id.offset);
			for (size_t v = 0; v < ARRAY_SIZE(values); v++) {
				begin_row("id %u:%u, value %zu", id.offset, id.length, v);
				fill_bytes(payload, sizeof(payload), length);
				field_put(payload, id, values[v]);
				with_every_checksum(id.offset + id.length + v, 0);
			}
		}
	}
}

TEST(types_of_every_length_and_place)
{
	open_service(AF_INET);
	for (unsigned int length = 1; length <= WEIR_MAX_FIELD_LEN; length++) {
		for (unsigned int offset = 8; offset <= 9; offset++) {
			const struct weir_field at = { offset, length };
			const struct weir_path client = client_path(1);
			const uint64_t values[] = { 0, 191, 192, 255, 1ULL << (8 * length - 1) };

			set_fields(at, usual_id, usual_id.offset);
			for (size_t v = 0; v < ARRAY_SIZE(values); v++) {
				bool own = length == 1 || values[v] < WEIR_FIRST_WIDE_TYPE;
				unsigned int type = own ? values[v] : WEIR_OTHER_TYPE;
				__u64 before = served_by(0).requests[type];

				begin_row("type %u:%u, value %zu", offset, length, v);
				memset(payload, 0xff, LENGTH);
				field_put(payload, at, values[v]);
				expect_forwarded(&client, payload, offset + length, NULL);
				expect(served_by(0).requests[type] == before + 1);
			}
			expect_refused(client, payload, offset + length - 1, REASON(short_request));
		}
	}
}

TEST(a_reply_may_carry_its_id_elsewhere)
{
	const unsigned int offsets[] = { 0, 3, 4, 17 };

	open_service(AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		const struct weir_field at = { offsets[i], usual_id.length };
		const struct weir_path client = client_path(1);
		__u8 reply[LENGTH];
		struct forwarded request;

		begin_row("reply id at %u", at.offset);
		set_fields(first_byte, usual_id, at.offset);
		fill_bytes(payload, LENGTH, 1);
		fill_bytes(reply, LENGTH, 2);
		expect_refused(client, payload, usual_id.offset + usual_id.length - 1,
			       REASON(short_request));
		request = expect_forwarded(&client, payload, LENGTH, NULL);
		field_put(reply, at, request.id);
		expect_refused(request.path, reply, at.offset + at.length - 1, REASON(short_reply));
		field_put(reply, at, field_get(payload, usual_id));
		expect_returned(&request, reply, at.offset + at.length, NULL);
	}
}

/* The kernel puts what is past about 3520 bytes of a frame into further buffers. */
TEST(checksums_stay_right_at_every_size)
{
	static const struct {
		size_t first, last;
	} spans[] = { { 6, 70 }, { 127, 129 }, { 1471, 1472 }, { 3440, 3482 }, { 8971, 8972 } };
	const int families[] = { AF_INET, AF_INET6 };

	fill_bytes(payload, sizeof(payload), 3);
	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		open_service(families[f]);
		for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
			for (size_t length = spans[i].first; length <= spans[i].last; length++) {
				begin_row("family %d, %zu bytes", families[f], length);
				with_every_checksum(length, 0);
			}
		}
		begin_row("family %d, with options", families[f]);
		with_every_checksum(LENGTH, 8);
		with_every_checksum(8001, 40);
	}
}

TEST(the_largest_sums_do_not_overflow)
{
	open_service(AF_INET6);
	for (int byte = 0; byte <= 0xff; byte += 0xff) {
		begin_row("all bytes %#x", byte);
		memset(payload, byte, sizeof(payload));
		with_every_checksum(9000, 0);
	}
}

/* Zero would say that there is no checksum, which IPv6 does not allow. */
TEST(a_checksum_of_zero_is_sent_as_ones)
{
	const struct weir_field spare = { 8, 2 };
	struct test_frame frame;
	struct weir_path client;

	open_service(AF_INET6);
	begin_row("a reply that sums to zero");
	client = client_path(1);
	fill_bytes(payload, LENGTH, 4);
	field_put(payload, spare, 0);
	/* A frame sums alike in both directions, and its checksum is what its sum lacks. */
	frame_build(&frame, &client, payload, LENGTH, NULL);
	memcpy(payload + spare.offset, frame.bytes + frame.length - LENGTH - 2, spare.length);
	with_every_checksum(LENGTH, 0);
}

static void move_server(unsigned int vlan, unsigned int ifindex)
{
	fixture.service.queues[0].path.vlan = vlan;
	fixture.service.queues[0].path.ifindex = ifindex;
	assert_ok(queue_save(&fixture.service, 0));
}

TEST(each_side_keeps_its_vlan)
{
	struct weir_path client;

	open_service(AF_INET);
	begin_row("VLAN 10 to VLAN 20");
	move_server(20, BOX_IFINDEX);
	client = client_path(1);
	client.vlan = 10;
	round_trip(&client, LENGTH, NULL);
}

TEST(a_way_out_must_be_attached)
{
	open_service(AF_INET);
	begin_row("a server behind another interface");
	move_server(0, BOX_IFINDEX + 1);
	expect_refused(client_path(1), payload, LENGTH, EVENT(requests) | REASON(no_egress));
}

static void set_relaying(enum weir_relay_mode mode)
{
	struct weir_config config = fixture.box->state.settings;

	config.relay = mode;
	assert_ok(map_set(fixture.box->state.config, 0, &config));
}

static void hand_to_relay(struct test_frame *frame)
{
	const struct weir_path client = client_path(1);

	frame_build(frame, &client, payload, LENGTH, NULL);
	expect(box_run(fixture.box, frame) == XDP_PASS);
}

static void expect_relay(const struct box *box, struct test_frame *frame, int verdict,
			 uint64_t moved)
{
	LIBBPF_OPTS(bpf_test_run_opts, opts, .data_in = frame->bytes, .data_size_in = frame->length,
		    .data_out = frame->bytes, .data_size_out = sizeof(frame->bytes), .repeat = 1);
	struct weir_counters before = box_counters(box);

	assert_return_code(bpf_prog_test_run_opts(box->state.relay_prog, &opts), errno);
	expect_counted(box, &before, moved);
	expect((int)opts.retval == verdict && opts.data_size_out == frame->length);
}

TEST(the_relay_sends_only_what_it_was_handed)
{
	struct test_frame frame, other;
	struct frame_view view;
	struct weir_path path;

	open_service(AF_INET);
	set_relaying(WEIR_RELAY_ALL);
	path = fixture.service.queues[0].path;

	begin_row("an unmarked frame");
	frame_build(&frame, &path, payload, LENGTH, NULL);
	other = frame;
	expect_relay(fixture.box, &frame, TC_ACT_UNSPEC, 0);
	expect(!memcmp(frame.bytes, other.bytes, frame.length));

	begin_row("a mark with another cookie");
	hand_to_relay(&frame);
	other = frame;
	other.bytes[2 * ETH_ALEN - 1] ^= 1;
	expect_relay(fixture.box, &other, TC_ACT_SHOT, REASON(handoff_lost));

	begin_row("a marked frame");
	expect_relay(fixture.box, &frame, TC_ACT_REDIRECT, 0);
	expect(frame_view(&frame, &view) && view.path.local.port >= WEIR_FIRST_TICKET_PORT);
	path.local.port = view.path.local.port;
	expect_addressed(&frame, &path, CHECKSUM_VALID);

	begin_row("a frame that many have overtaken");
	hand_to_relay(&frame);
	for (int i = 0; i < MANY_HANDOFFS; i++)
		hand_to_relay(&other);
	expect_relay(fixture.box, &frame, TC_ACT_SHOT, REASON(handoff_lost));
	set_relaying(WEIR_RELAY_NONE);
}

/* The second has a VLAN tag to lose, so it cannot simply go back the way it came. */
static void expect_verdicts(int straight_back, int redirected)
{
	struct weir_path client = client_path(1);
	struct test_frame frame;

	frame_build(&frame, &client, payload, LENGTH, NULL);
	expect(box_run(fixture.box, &frame) == straight_back);
	client.vlan = 10;
	frame_build(&frame, &client, payload, LENGTH, NULL);
	expect(box_run(fixture.box, &frame) == redirected);
}

TEST(a_fault_sends_only_what_it_must_through_the_relay)
{
	static const struct {
		const char *name;
		bool in_memory;
		__u32 faults;
		int straight_back, redirected;
	} rows[] = {
		{ "a sound NIC beside one that is not", false, 0, XDP_TX, XDP_REDIRECT },
		{ "a NIC with few channels", false, WEIR_FAULT_FEW_CHANNELS, XDP_TX, XDP_PASS },
		{ "a NIC with only XDP_TX", false, WEIR_FAULT_NO_REDIRECT, XDP_TX, XDP_PASS },
		{ "a veth that refuses", true, WEIR_FAULT_REFUSED, XDP_PASS, XDP_PASS },
	};
	const int ports = fixture.box->state.ports;

	open_service(AF_INET);
	set_relaying(WEIR_RELAY_ALL);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct weir_port record = { .in_memory = rows[i].in_memory };

		begin_row("%s", rows[i].name);
		modes_avoid_in(&record, rows[i].faults);
		assert_ok(map_set(ports, BOX_IFINDEX, &record));
		assert_ok(egress_sync(&fixture.box->state));
		expect_verdicts(rows[i].straight_back, rows[i].redirected);
	}
	assert_ok(map_unset(ports, BOX_IFINDEX) ?: egress_sync(&fixture.box->state));
	set_relaying(WEIR_RELAY_NONE);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
