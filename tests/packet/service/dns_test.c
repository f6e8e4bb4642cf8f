// SPDX-License-Identifier: MIT
/* The type of a DNS query, and what the box keeps from a client that it does not trust. */
#include <sys/socket.h>

#include "common/util.h"
#include "plan/service/types.h"
#include "support/test_service.h"

#define HEADER_LEN 12
#define TYPE_AAAA  28
/* The host that --allow names. */
#define TRUSTED	  1
#define UNTRUSTED 2

static const struct weir_field id_at = { 0, 2 }, flags_at = { 2, 2 }, questions_at = { 4, 2 };

static struct payload query;

static void open_service(int family)
{
	struct weir_service config = raw_service((struct weir_field){ 0 }, id_at);

	config.protocol = WEIR_PROTOCOL_DNS;
	config.allow.count = 1;
	config.allow.at[0] = (struct weir_subnet){ box_path(family, TRUSTED, 0).peer.addr, 128 };
	test_service_open(config, family, 1);
}

/* The name has that many labels, all of one length. */
static void write_query(unsigned int labels, unsigned int length, unsigned int type)
{
	query = (struct payload){ .length = HEADER_LEN };
	field_put(query.bytes, id_at, 0xbeef);
	field_put(query.bytes, questions_at, 1);
	for (; labels; labels--, query.length += 1 + length) {
		query.bytes[query.length] = length;
		memset(query.bytes + query.length + 1, 'a', length);
	}
	field_put(query.bytes + query.length, (struct weir_field){ 1, 4 }, type << 16 | 1);
	query.length += 5;
}

static struct forwarded expect_type(const char *name)
{
	const struct weir_path client = client_path(1);
	const struct weir_served before = served_by(0);
	struct forwarded request = expect_forwarded(&client, query.bytes, query.length, NULL);

	expect_served(&before, name);
	return request;
}

TEST(query_types)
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

	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("type %u", rows[i].type);
		write_query(2, 7, rows[i].type);
		expect_type(rows[i].name);
	}
}

TEST(names_of_any_shape)
{
	static const struct {
		unsigned int labels, length;
		const char *name;
	} rows[] = {
		{ 0, 0, "AAAA" },    { 3, 63, "AAAA" },	 { 127, 1, "AAAA" },
		{ 128, 1, "other" }, { 1, 64, "other" }, { 1, 0xc0, "other" },
	};

	open_service(AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("%u labels of %u", rows[i].labels, rows[i].length);
		write_query(rows[i].labels, rows[i].length, TYPE_AAAA);
		expect_type(rows[i].name);
	}
}

TEST(a_query_may_have_no_question)
{
	open_service(AF_INET);
	begin_row("a header alone");
	query = (struct payload){ .length = HEADER_LEN };
	expect_type("other");
}

/* These frames are padded with zeros, which must not pass for the end of a name. */
TEST(a_query_cut_short_is_dropped)
{
	open_service(AF_INET);
	write_query(2, 1, TYPE_AAAA);
	for (size_t length = 0; length < query.length; length++) {
		begin_row("%zu bytes", length);
		expect_refused(client_path(TRUSTED), query.bytes, length, REASON(short_request));
	}
}

TEST(only_a_server_may_respond)
{
	struct forwarded request;

	open_service(AF_INET);
	begin_row("a response");
	write_query(2, 7, TYPE_AAAA);
	request = expect_type("AAAA");
	field_put(query.bytes, flags_at, 0x8400);
	expect_returned(&request, query.bytes, query.length, NULL);
	expect_refused(request.client, query.bytes, query.length, REASON(short_request));
}

TEST(a_reply_must_repeat_its_question)
{
	struct forwarded request;
	struct payload reply;

	open_service(AF_INET);
	write_query(2, 7, TYPE_AAAA);
	request = expect_type("AAAA");
	field_put(query.bytes, flags_at, 0x8400);
	for (size_t i = HEADER_LEN + 1; i < query.length; i++) {
		begin_row("byte %zu differs", i);
		reply = query;
		field_put(reply.bytes, id_at, request.id);
		reply.bytes[i] ^= 2;
		/* A length that is changed leaves no question to compare. */
		if (query.bytes[i] == 'a' || i >= query.length - 4)
			expect_refused(request.path, reply.bytes, reply.length,
				       REASON(unknown_reply));
	}
	begin_row("in capitals");
	query.bytes[HEADER_LEN + 1] = 'A';
	expect_returned(&request, query.bytes, query.length, NULL);
}

/* The frame must turn into a refusal of the query, with nothing else left in it. */
static void expect_refusal(const struct weir_path *from, const struct payload *sent, uint64_t moved)
{
	const struct weir_path client = client_path(UNTRUSTED);
	struct payload wanted = query;
	struct test_frame frame;
	struct frame_view view;

	frame_build(&frame, from, sent->bytes, sent->length, NULL);
	expect_run(fixture.box, &frame, XDP_TX, moved);
	for (size_t i = query.length; i < sent->length; i++)
		expect(!frame.bytes[--frame.length]);
	field_put(wanted.bytes, flags_at, field_get(query.bytes, flags_at) | 0x8005);
	view = expect_addressed(&frame, &client, CHECKSUM_VALID);
	expect_payload(&view, wanted.bytes, wanted.length);
}

TEST(an_untrusted_client_gets_no_transfer_update_or_cached_answer)
{
	static const unsigned int rows[][2] = {
		{ 252, 0 }, { 251, 0x0100 }, { 6, 0x2000 }, { 6, 0x2800 }
	};
	const int families[] = { AF_INET, AF_INET6 };

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		const struct weir_path client = box_path(families[f], UNTRUSTED, TEST_SERVICE_PORT);
		struct forwarded request;
		struct payload reply;

		open_service(families[f]);
		for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
			begin_row("type %u, flags %#x", rows[i][0], rows[i][1]);
			write_query(2, 7, rows[i][0]);
			field_put(query.bytes, flags_at, rows[i][1]);
			expect_refusal(&client, &query, EVENT(refusals));
		}
		begin_row("an answer from the cache");
		write_query(2, 7, TYPE_AAAA);
		request = expect_forwarded(&client, query.bytes, query.length, NULL);
		reply = query;
		field_put(reply.bytes, (struct weir_field){ 0, 8 },
			  request.id << 48 | 0x808000010001);
		memset(reply.bytes + reply.length, 'x', 333);
		reply.length += 333;
		expect_refusal(&request.path, &reply, EVENT(refusals) | EVENT(replies));
	}
}

TEST(types_by_name)
{
	const struct weir_service service = { .protocol = WEIR_PROTOCOL_DNS };
	bool chosen[WEIR_MAX_TYPES] = { false }, again[WEIR_MAX_TYPES] = { false };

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

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
