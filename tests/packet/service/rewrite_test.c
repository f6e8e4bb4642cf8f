// SPDX-License-Identifier: MIT
/* A request and its reply on their way through the box: fields, checksums, and ways out. */
#include <bpf/bpf.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>

#include "control/service/queues.h"
#include "control/state/map.h"
#include "support/test_service.h"

#define LENGTH 40
/* More frames than the box keeps routes for. */
#define MANY_HANDOFFS 1024

static const struct weir_field first_byte = { 0, 1 }, usual_id = { 2, 4 };
static __u8 payload[FRAME_MAX];

static void round_trip(const struct test_service *shop, const struct weir_path *client,
		       size_t length, const struct frame_style *style)
{
	struct order order = expect_forwarded(shop, client, payload, length, style);

	expect_returned(shop, &order, client, payload, length, style);
}

static void with_every_checksum(const struct test_service *shop, size_t length,
				unsigned int options)
{
	const struct weir_path client = test_service_client(shop, 1);

	for (int checksum = 0; checksum <= CHECKSUM_WRONG; checksum++) {
		const struct frame_style style = { .checksum = checksum, .options = options };

		round_trip(shop, &client, length, &style);
	}
}

/* Changes a live service, since making a new one waits for the kernel's readers. */
static void set_fields(struct test_service *shop, struct weir_field type_at,
		       struct weir_field id_at, unsigned int reply_offset)
{
	struct weir_service *config = &shop->service.config;

	config->type_at = type_at;
	config->id_at = id_at;
	config->reply_id_at = (struct weir_field){ reply_offset, id_at.length };
	assert_ok(service_publish(&shop->service));
}

static void ids_of_every_length_and_place(void **state)
{
	struct test_service *shop = *state;

	test_service_open(shop, raw_service(first_byte, usual_id), AF_INET, 1);
	for (unsigned int length = 1; length <= WEIR_MAX_FIELD_LEN; length++) {
		const unsigned int offsets[] = { 1, 2, 63, WEIR_MAX_FIELD_END - length };

		for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
			const struct weir_field id = { offsets[i], length };
			const uint64_t values[] = { 0, UINT64_MAX, 0x8123456789abcdef };

			set_fields(shop, first_byte, id, id.offset);
			for (size_t v = 0; v < ARRAY_SIZE(values); v++) {
				begin_row("id %u:%u, value %zu", id.offset, id.length, v);
				fill_bytes(payload, sizeof(payload), length);
				field_put(payload, id, values[v]);
				with_every_checksum(shop, id.offset + id.length + v, 0);
			}
		}
	}
}

static void types_of_every_length_and_place(void **state)
{
	struct test_service *shop = *state;

	test_service_open(shop, raw_service(first_byte, usual_id), AF_INET, 1);
	for (unsigned int length = 1; length <= WEIR_MAX_FIELD_LEN; length++) {
		for (unsigned int offset = 8; offset <= 9; offset++) {
			const struct weir_field at = { offset, length };
			const struct weir_path client = test_service_client(shop, 1);
			const uint64_t values[] = { 0, 191, 192, 255, 1ULL << (8 * length - 1) };

			set_fields(shop, at, usual_id, usual_id.offset);
			for (size_t v = 0; v < ARRAY_SIZE(values); v++) {
				bool own = length == 1 || values[v] < WEIR_FIRST_WIDE_TYPE;
				unsigned int type = own ? values[v] : WEIR_OTHER_TYPE;
				__u64 before = test_service_served(shop, 0).requests[type];

				begin_row("type %u:%u, value %zu", offset, length, v);
				memset(payload, 0xff, LENGTH);
				field_put(payload, at, values[v]);
				expect_forwarded(shop, &client, payload, offset + length, NULL);
				expect(test_service_served(shop, 0).requests[type] == before + 1);
			}
			expect_refused(shop, &client, payload, offset + length - 1,
				       REASON(short_request));
		}
	}
}

static void a_reply_may_carry_its_id_elsewhere(void **state)
{
	const unsigned int offsets[] = { 0, 3, 4, 17 };
	struct test_service *shop = *state;

	test_service_open(shop, raw_service(first_byte, usual_id), AF_INET6, 1);
	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		const struct weir_field at = { offsets[i], usual_id.length };
		const struct weir_path client = test_service_client(shop, 1);
		__u8 reply[LENGTH];
		struct order order;

		begin_row("reply id at %u", at.offset);
		set_fields(shop, first_byte, usual_id, at.offset);
		fill_bytes(payload, LENGTH, 1);
		fill_bytes(reply, LENGTH, 2);
		expect_refused(shop, &client, payload, usual_id.offset + usual_id.length - 1,
			       REASON(short_request));
		order = expect_forwarded(shop, &client, payload, LENGTH, NULL);
		field_put(reply, at, order.id);
		expect_refused(shop, &order.path, reply, at.offset + at.length - 1,
			       REASON(short_reply));
		field_put(reply, at, field_get(payload, usual_id));
		expect_returned(shop, &order, &client, reply, at.offset + at.length, NULL);
	}
}

/* The kernel puts what is past about 3520 bytes of a frame into further buffers. */
static void checksums_stay_right_at_every_size(void **state)
{
	static const struct {
		size_t first, last;
	} spans[] = { { 6, 70 }, { 127, 129 }, { 1471, 1472 }, { 3440, 3482 }, { 8971, 8972 } };
	const int families[] = { AF_INET, AF_INET6 };

	fill_bytes(payload, sizeof(payload), 3);
	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		test_service_open(*state, raw_service(first_byte, usual_id), families[f], 1);
		for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
			for (size_t length = spans[i].first; length <= spans[i].last; length++) {
				begin_row("family %d, %zu bytes", families[f], length);
				with_every_checksum(*state, length, 0);
			}
		}
		begin_row("family %d, with options", families[f]);
		with_every_checksum(*state, LENGTH, 8);
		with_every_checksum(*state, 8001, 40);
	}
}

static void the_largest_sums_do_not_overflow(void **state)
{
	test_service_open(*state, raw_service(first_byte, usual_id), AF_INET6, 1);
	for (int byte = 0; byte <= 0xff; byte += 0xff) {
		begin_row("all bytes %#x", byte);
		memset(payload, byte, sizeof(payload));
		with_every_checksum(*state, 9000, 0);
	}
}

/* Zero would say that there is no checksum, which IPv6 does not allow. */
static void a_checksum_of_zero_is_sent_as_ones(void **state)
{
	const struct weir_field spare = { 8, 2 };
	struct test_frame frame;
	struct weir_path client;

	test_service_open(*state, raw_service(first_byte, usual_id), AF_INET6, 1);
	begin_row("a reply that sums to zero");
	client = test_service_client(*state, 1);
	fill_bytes(payload, LENGTH, 4);
	field_put(payload, spare, 0);
	/* A frame sums alike in both directions, and its checksum is what its sum lacks. */
	frame_build(&frame, &client, payload, LENGTH, NULL);
	memcpy(payload + spare.offset, frame.bytes + frame.length - LENGTH - 2, spare.length);
	with_every_checksum(*state, LENGTH, 0);
}

static void move_server(struct test_service *shop, unsigned int vlan, unsigned int ifindex)
{
	shop->service.queues[0].path.vlan = vlan;
	shop->service.queues[0].path.ifindex = ifindex;
	assert_ok(queue_save(&shop->service, 0));
}

static void each_side_keeps_its_vlan(void **state)
{
	struct weir_path client;

	test_service_open(*state, raw_service(first_byte, usual_id), AF_INET, 1);
	begin_row("VLAN 10 to VLAN 20");
	move_server(*state, 20, BOX_IFINDEX);
	client = test_service_client(*state, 1);
	client.vlan = 10;
	round_trip(*state, &client, LENGTH, NULL);
}

static void a_way_out_must_be_attached(void **state)
{
	struct weir_path client;

	test_service_open(*state, raw_service(first_byte, usual_id), AF_INET, 1);
	begin_row("a server behind another interface");
	move_server(*state, 0, BOX_IFINDEX + 1);
	client = test_service_client(*state, 1);
	expect_refused(*state, &client, payload, LENGTH, EVENT(requests) | REASON(no_egress));
}

static void set_relaying(const struct box *box, bool relay)
{
	struct weir_config config = box->state.settings;

	config.relay = relay ? WEIR_RELAY_ALL : WEIR_RELAY_NONE;
	assert_ok(map_set(box->state.config, 0, &config));
}

static int stop_relaying(void **state)
{
	const struct test_service *shop = *state;

	set_relaying(shop->box, false);
	return 0;
}

static void hand_to_relay(const struct test_service *shop, struct test_frame *frame)
{
	const struct weir_path client = test_service_client(shop, 1);

	frame_build(frame, &client, payload, LENGTH, NULL);
	expect(box_run(shop->box, frame) == XDP_PASS);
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

static void the_relay_sends_only_what_it_was_handed(void **state)
{
	struct test_frame frame, other;
	struct test_service *shop = *state;
	struct frame_view view;
	struct weir_path path;

	test_service_open(shop, raw_service(first_byte, usual_id), AF_INET, 1);
	set_relaying(shop->box, true);
	path = shop->service.queues[0].path;

	begin_row("an unmarked frame");
	frame_build(&frame, &path, payload, LENGTH, NULL);
	other = frame;
	expect_relay(shop->box, &frame, TC_ACT_UNSPEC, 0);
	expect(!memcmp(frame.bytes, other.bytes, frame.length));

	begin_row("a mark with another cookie");
	hand_to_relay(shop, &frame);
	other = frame;
	other.bytes[2 * ETH_ALEN - 1] ^= 1;
	expect_relay(shop->box, &other, TC_ACT_SHOT, REASON(handoff_lost));

	begin_row("a marked frame");
	expect_relay(shop->box, &frame, TC_ACT_REDIRECT, 0);
	expect(frame_view(&frame, &view) && view.path.local.port >= WEIR_FIRST_TICKET_PORT);
	path.local.port = view.path.local.port;
	expect_addressed(&frame, &path, CHECKSUM_VALID);

	begin_row("a frame that many have overtaken");
	hand_to_relay(shop, &frame);
	for (int i = 0; i < MANY_HANDOFFS; i++)
		hand_to_relay(shop, &other);
	expect_relay(shop->box, &frame, TC_ACT_SHOT, REASON(handoff_lost));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ids_of_every_length_and_place),
		cmocka_unit_test(types_of_every_length_and_place),
		cmocka_unit_test(a_reply_may_carry_its_id_elsewhere),
		cmocka_unit_test(checksums_stay_right_at_every_size),
		cmocka_unit_test(the_largest_sums_do_not_overflow),
		cmocka_unit_test(a_checksum_of_zero_is_sent_as_ones),
		cmocka_unit_test(each_side_keeps_its_vlan),
		cmocka_unit_test(a_way_out_must_be_attached),
		cmocka_unit_test_teardown(the_relay_sends_only_what_it_was_handed, stop_relaying),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
