// SPDX-License-Identifier: MIT
/* Which memcached requests count as writes, as several commands, or as reading a cas token. */
#include "packet/service/memcached_request.h"
#include "support/test.h"

static void expect_traits(unsigned int wanted)
{
	const struct weir_path client = client_path(1);

	expect_forwarded(&client, request.bytes, request.length, NULL);
	expect(table_of(0)[(load_of(0).next_ticket - 1) % WEIR_TABLE_SIZE].traits ==
	       (wanted | WEIR_REQUEST_ORDERED));
}

#define WRITES	WEIR_REQUEST_WRITES
#define SEVERAL WEIR_REQUEST_SEVERAL
#define CAS	WEIR_REQUEST_READS_CAS

TEST(whatever_may_change_the_cache_is_a_write)
{
	static const struct {
		const char *text;
		unsigned int traits;
	} rows[] = {
		{ "get a b c\r\n", 0 },
		{ "gets a\r\n", CAS },
		{ "stats\r\n", 0 },
		{ "version\r\n", 0 },
		{ "gat 9 a\r\n", WRITES },
		{ "touch a 9\r\n", WRITES },
		{ "flush_all\r\n", WRITES },
		{ "  delete a\r\n", WRITES },
		{ "set a 0 0 1\r\nv\r\n", WRITES },
		{ "ms a 1\r\nv\r\n", WRITES },
		{ "set a 0 0 0\r\n\r\ndelete b\r\n", WRITES | SEVERAL },
		{ "get a\r\ndelete a\r\n", WRITES | SEVERAL },
		{ "mg a v\r\n", 0 },
		{ "mg Team v\r\nmg Name v\r\nmg cat v\r\nmn\r\n", SEVERAL },
		{ "mg a c v\r\n", CAS },
		{ "mg a T9\r\n", WRITES },
		{ "mg a v\r\nmg long-enough-for-several-words N9\r\n", WRITES | SEVERAL },
		{ "mg a v\r\nmd a\r\n", WRITES | SEVERAL },
		{ "mg a v\r\ndelete a\r\n", WRITES | SEVERAL },
	};
	static const struct {
		__u8 first, second;
		unsigned int traits;
	} pairs[] = {
		{ OP_GETKQ, OP_NOOP, SEVERAL | CAS },
		{ OP_GETKQ, OP_SETQ, SEVERAL | CAS | WRITES },
		{ OP_SETQ, OP_NOOP, SEVERAL | WRITES },
	};

	test_service_open(memcached_service(), AF_INET, 1);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("row %zu", i);
		start_request(rows[i].text);
		expect_traits(rows[i].traits);
	}
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		begin_row("pair %zu", i);
		start_request("");
		add_binary(pairs[i].first, 3);
		add_binary(pairs[i].second, 0);
		expect_traits(pairs[i].traits);
	}
	for (size_t length = 1; length <= 16; length++) {
		begin_row("a second command after a key of %zu bytes", length);
		start_request("get ");
		add_bytes('k', length);
		add_text("\n");
		expect_traits(0);
		add_text("md a\n");
		expect_traits(WRITES | SEVERAL);

		begin_row("a flag after a key of %zu bytes", length);
		start_request("mg ");
		add_bytes('T', length);
		add_text(" T9\r\n");
		expect_traits(WRITES);
	}
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
