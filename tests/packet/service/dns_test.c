// SPDX-License-Identifier: MIT
/* The type of a DNS query, and what the box keeps from a client that it does not trust. */
#include <sys/socket.h>

#include "common/util.h"
#include "plan/service/types.h"
#include "support/test_service.h"

#define HEADER_LEN 12
#define TYPE_AAAA  28
/* The host that --allow names. */
#define TRUSTED	 1
#define STRANGER 2

static const struct weir_field id_at = { 0, 2 }, flags_at = { 2, 2 }, questions_at = { 4, 2 };

static struct query {
	__u8 bytes[FRAME_MAX];
	size_t length;
} query;

static void open_shop(struct test_service *shop, int family)
{
	struct weir_service config = raw_service((struct weir_field){ 0 }, id_at);

	config.protocol = WEIR_PROTOCOL_DNS;
	config.allow = (struct weir_subnets){
		1,
		{ { test_service_client(&(struct test_service){ .family = family }, TRUSTED)
			    .peer.addr,
		    128 } }
	};
	test_service_open(shop, config, family, 1);
}

/* The name has that many labels, all of one length. */
static void ask(unsigned int labels, unsigned int length, unsigned int type)
{
	query = (struct query){ .length = HEADER_LEN };
	field_put(query.bytes, id_at, 0xbeef);
	field_put(query.bytes, questions_at, 1);
	for (; labels; labels--, query.length += 1 + length) {
		query.bytes[query.length] = length;
		memset(query.bytes + query.length + 1, 'a', length);
	}
	field_put(query.bytes + query.length, (struct weir_field){ 1, 4 }, type << 16 | 1);
	query.length += 5;
}

static struct order expect_type(const struct test_service *shop, const char *name)
{
	const struct weir_path client = test_service_client(shop, 1);
	const struct weir_served before = test_service_served(shop, 0);
	struct order order = expect_forwarded(shop, &client, query.bytes, query.length, NULL);
	const struct weir_served after = test_service_served(shop, 0);
	struct type_text got = { "none" };

	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++)
		if (after.requests[i] != before.requests[i])
			got = type_text(&shop->service.config, NULL, i);
	if (strcmp(got.text, name) != 0)
		fail_msg("%s: the type is %s, not %s", row_name(), got.text, name);
	return order;
}

static void expect_no_query(const struct test_service *shop, size_t length)
{
	const struct weir_path client = test_service_client(shop, 1);

	expect_refused(shop, &client, query.bytes, length, REASON(short_request));
}

static void query_types(void **state)
{
	static const struct {
		unsigned int type;
		const char *name;
	} rows[] = {
		{ 0, "TYPE0" },	    { 1, "A" },		{ 15, "MX" },	  { 28, "AAAA" },
		{ 65, "HTTPS" },    { 239, "TYPE239" }, { 240, "other" }, { 248, "other" },
		{ 249, "TKEY" },    { 254, "TYPE254" }, { 255, "ANY" },	  { 257, "CAA" },
		{ 263, "TYPE263" }, { 264, "other" },	{ 513, "other" }, { 65535, "other" },
	};

	open_shop(*state, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("type %u", rows[i].type);
		ask(2, 7, rows[i].type);
		expect_type(*state, rows[i].name);
	}
}

static void names_of_any_shape(void **state)
{
	static const struct {
		unsigned int labels, length;
		const char *name;
	} rows[] = {
		{ 0, 0, "AAAA" },    { 3, 63, "AAAA" },	 { 127, 1, "AAAA" },
		{ 128, 1, "other" }, { 1, 64, "other" }, { 1, 0xc0, "other" },
	};

	open_shop(*state, AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("%u labels of %u", rows[i].labels, rows[i].length);
		ask(rows[i].labels, rows[i].length, TYPE_AAAA);
		expect_type(*state, rows[i].name);
	}
}

static void a_query_may_have_no_question(void **state)
{
	open_shop(*state, AF_INET);
	begin_row("a header alone");
	query = (struct query){ .length = HEADER_LEN };
	expect_type(*state, "other");
}

/* These frames are padded with zeros, which must not pass for the end of a name. */
static void a_query_cut_short_is_dropped(void **state)
{
	open_shop(*state, AF_INET);
	ask(2, 1, TYPE_AAAA);
	for (size_t length = 0; length < query.length; length++) {
		begin_row("%zu bytes", length);
		expect_no_query(*state, length);
	}
}

static void only_a_server_may_respond(void **state)
{
	struct weir_path client;
	struct order order;

	open_shop(*state, AF_INET);
	client = test_service_client(*state, 1);
	begin_row("a response");
	ask(2, 7, TYPE_AAAA);
	order = expect_type(*state, "AAAA");
	field_put(query.bytes, flags_at, 0x8400);
	expect_returned(*state, &order, &client, query.bytes, query.length, NULL);
	expect_no_query(*state, query.length);
}

static void a_reply_must_repeat_its_question(void **state)
{
	struct weir_path client;
	struct order order;
	struct query reply;

	open_shop(*state, AF_INET);
	client = test_service_client(*state, TRUSTED);
	ask(2, 7, TYPE_AAAA);
	order = expect_type(*state, "AAAA");
	field_put(query.bytes, flags_at, 0x8400);
	for (size_t i = HEADER_LEN + 1; i < query.length; i++) {
		begin_row("byte %zu differs", i);
		reply = query;
		field_put(reply.bytes, id_at, order.id);
		reply.bytes[i] ^= 2;
		/* A length that is changed leaves no question to compare. */
		if (query.bytes[i] == 'a' || i >= query.length - 4)
			expect_refused(*state, &order.path, reply.bytes, reply.length,
				       REASON(unknown_reply));
	}
	begin_row("in capitals");
	query.bytes[HEADER_LEN + 1] = 'A';
	expect_returned(*state, &order, &client, query.bytes, query.length, NULL);
}

/* The frame must turn into a refusal of the query, with nothing else left in it. */
static void expect_refusal(const struct test_service *shop, const struct weir_path *from,
			   const struct query *sent, uint64_t moved)
{
	const struct weir_path client = test_service_client(shop, STRANGER);
	struct query wanted = query;
	struct test_frame frame;
	struct frame_view view;

	frame_build(&frame, from, sent->bytes, sent->length, NULL);
	expect_run(shop->box, &frame, XDP_TX, moved);
	for (size_t i = query.length; i < sent->length; i++)
		expect(!frame.bytes[--frame.length]);
	field_put(wanted.bytes, flags_at, field_get(query.bytes, flags_at) | 0x8005);
	view = expect_addressed(&frame, &client, CHECKSUM_VALID);
	expect_payload(&view, wanted.bytes, wanted.length);
}

static void a_stranger_gets_no_transfer_update_or_cached_answer(void **state)
{
	static const unsigned int rows[][2] = {
		{ 252, 0 }, { 251, 0x0100 }, { 6, 0x2000 }, { 6, 0x2800 }
	};
	const int families[] = { AF_INET, AF_INET6 };

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		struct weir_path client;
		struct order order;
		struct query reply;

		open_shop(*state, families[f]);
		client = test_service_client(*state, STRANGER);
		for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
			begin_row("type %u, flags %#x", rows[i][0], rows[i][1]);
			ask(2, 7, rows[i][0]);
			field_put(query.bytes, flags_at, rows[i][1]);
			expect_refusal(*state, &client, &query, EVENT(refusals));
		}
		begin_row("an answer from the cache");
		ask(2, 7, TYPE_AAAA);
		order = expect_forwarded(*state, &client, query.bytes, query.length, NULL);
		reply = query;
		field_put(reply.bytes, (struct weir_field){ 0, 8 },
			  order.id << 48 | 0x808000010001);
		memset(reply.bytes + reply.length, 'x', 333);
		reply.length += 333;
		expect_refusal(*state, &order.path, &reply, EVENT(refusals) | EVENT(replies));
	}
}

static void types_by_name(void **state)
{
	const struct weir_service service = { .protocol = WEIR_PROTOCOL_DNS };
	bool chosen[WEIR_MAX_TYPES] = { false }, again[WEIR_MAX_TYPES] = { false };

	(void)state;
	assert_ok(types_parse(&service, NULL, "aaaa", chosen) ?:
			  types_parse(&service, NULL, "Caa", chosen));
	assert_ok(types_parse(&service, NULL, "type28", again) ?:
			  types_parse(&service, NULL, "TYPE257", again));
	assert_true(chosen[TYPE_AAAA]);
	assert_memory_equal(chosen, again, sizeof(chosen));
	assert_ok(types_parse(&service, NULL, "other", chosen));
	assert_true(chosen[WEIR_OTHER_TYPE]);
	assert_fails(types_parse(&service, NULL, "AAA", chosen), EINVAL, "no DNS type");
	assert_fails(types_parse(&service, NULL, "TYPE65536", chosen), EINVAL, "no DNS type");
	assert_fails(types_parse(&service, NULL, "TYPE240", chosen), EINVAL, "'other'");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(query_types),
		cmocka_unit_test(names_of_any_shape),
		cmocka_unit_test(a_query_may_have_no_question),
		cmocka_unit_test(a_query_cut_short_is_dropped),
		cmocka_unit_test(only_a_server_may_respond),
		cmocka_unit_test(a_reply_must_repeat_its_question),
		cmocka_unit_test(a_stranger_gets_no_transfer_update_or_cached_answer),
		cmocka_unit_test(types_by_name),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
