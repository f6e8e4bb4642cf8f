// SPDX-License-Identifier: MIT
/* The type of a memcached request, and whether it counts as waiting for a reply. */
#include <stdio.h>

#include "memcached_types.h"
#include "plan/service/types.h"
#include "support/test_service.h"

#define BINARY_HEADER 24
#define OP_GET	      0x00
#define OP_SET	      0x01
#define OP_NOOP	      0x0a
#define OP_GETKQ      0x0d
#define OP_SETQ	      0x11

enum reply {
	ANSWERED,
	QUIET
};

struct request {
	__u8 bytes[FRAME_MAX];
	size_t length;
};

static struct request request;

/* A table is read whole, which emulation makes slow, so a test checks its entries together. */
static struct filed {
	char row[64];
	__u32 ticket;
	enum reply reply;
} filed[WEIR_TABLE_SIZE];
static size_t filed_count;

static void open_shop(struct test_service *shop, int family)
{
	test_service_open(shop, memcached_service(), family, 1);
	filed_count = 0;
}

static void expect_entries(const struct test_service *shop)
{
	const struct weir_request *entries = test_service_read_table(shop, 0);

	for (const struct filed *one = filed; one < filed + filed_count; one++) {
		enum weir_request_state state = entries[one->ticket % WEIR_TABLE_SIZE].state;

		begin_row("%s", one->row);
		expect(state ==
		       (one->reply == QUIET ? WEIR_REQUEST_SETTLED : WEIR_REQUEST_WAITING));
	}
}

/* The frame header is all spaces, so that any of it taken for text would show. */
static void start_request(void)
{
	memset(request.bytes, ' ', MEMCACHED_FRAME_LEN);
	request.length = MEMCACHED_FRAME_LEN;
}

static void add_bytes(int byte, size_t count)
{
	memset(request.bytes + request.length, byte, count);
	request.length += count;
}

static void add_text(const char *text)
{
	for (; *text; text++)
		add_bytes(*text, 1);
}

static void add_binary(__u8 opcode, size_t body)
{
	__u8 *header = request.bytes + request.length;

	add_bytes(0, BINARY_HEADER);
	header[0] = 0x80;
	header[1] = opcode;
	field_put(header, (struct weir_field){ 8, 4 }, body);
	add_bytes('k', body);
}

static void expect_filed(const struct test_service *shop, const struct weir_served *before,
			 const char *type, enum reply reply)
{
	struct weir_served after = test_service_served(shop, 0);
	struct filed *one = &filed[filed_count++];
	struct type_text got = { "none" };

	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++)
		if (after.requests[i] != before->requests[i])
			got = type_text(&shop->service.config, NULL, i);
	if (strcmp(got.text, type) != 0)
		fail_msg("%s: the type is %s, not %s", row_name(), got.text, type);
	*one = (struct filed){ .ticket = test_service_load(shop, 0).next_ticket - 1,
			       .reply = reply };
	snprintf(one->row, sizeof(one->row), "%s", row_name());
}

static struct order expect_type(const struct test_service *shop, const char *type, enum reply reply)
{
	const struct weir_path client = test_service_client(shop, 1);
	const struct weir_served before = test_service_served(shop, 0);
	struct order order = expect_forwarded(shop, &client, request.bytes, request.length, NULL);

	expect_filed(shop, &before, type, reply);
	return order;
}

struct text_row {
	const char *text, *type;
	enum reply reply;
};

static void run_text_rows(struct test_service *shop, const struct text_row *rows, size_t count)
{
	open_shop(shop, AF_INET);
	for (size_t i = 0; i < count; i++) {
		begin_row("row %zu, '%.*s'", i, (int)strcspn(rows[i].text, "\r\n"), rows[i].text);
		start_request();
		add_text(rows[i].text);
		expect_type(shop, rows[i].type, rows[i].reply);
	}
	expect_entries(shop);
}

static void text_commands(void **state)
{
	static const struct text_row rows[] = {
		{ "get k\r\n", "get:s", ANSWERED },
		{ "gets k\r\n", "get:s", ANSWERED },
		{ "gat 60 k\r\n", "get:s", ANSWERED },
		{ "gats 60 k\r\n", "get:s", ANSWERED },
		{ "gat 60 a b\r\n", "get:m", ANSWERED },
		{ "get a\r\nget b\r\n", "get:m", ANSWERED },
		{ "get \x10\x10 \xa0\xff\r\n", "get:m", ANSWERED },
		{ "get \xa0\xa0!\xa0\r\n", "get:s", ANSWERED },
		{ "set k 0 0 1\r\nv\r\n", "set:s", ANSWERED },
		{ "add k 0 0 1\r\nv\r\n", "set:s", ANSWERED },
		{ "replace k 0 0 1\r\nv\r\n", "set:s", ANSWERED },
		{ "cas k 0 0 1 9\r\nv\r\n", "set:s", ANSWERED },
		{ "append k 0 0 1\r\nv\r\n", "append:s", ANSWERED },
		{ "prepend k 0 0 1\r\nv\r\n", "append:s", ANSWERED },
		{ "delete k\r\n", "delete:s", ANSWERED },
		{ "incr k 1\r\n", "incr:s", ANSWERED },
		{ "decr k 1\r\n", "incr:s", ANSWERED },
		{ "touch k 60\r\n", "touch:s", ANSWERED },
		{ "stats\r\n", "stats:s", ANSWERED },
		{ "stats slabs\r\n", "stats:s", ANSWERED },
		{ "flush_all\r\n", "flush:s", ANSWERED },
		{ "version\r\n", "other:s", ANSWERED },
		{ "GET k\r\n", "other:s", ANSWERED },
		{ "get", "other:s", ANSWERED },
		{ "", "other:s", ANSWERED },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

/* memcached takes any run of spaces for one, and a line may end in spaces. */
static void spaces_alone_are_no_keys(void **state)
{
	static const struct text_row rows[] = {
		{ "get k \r\n", "get:s", ANSWERED },
		{ "get k \n", "get:s", ANSWERED },
		{ "get          k\r\n", "get:s", ANSWERED },
		{ "get a b c d e f g \r\n", "get:m", ANSWERED },
		{ "get \r\n", "get:s", ANSWERED },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

static void a_gat_without_arguments_is_small(void **state)
{
	static const struct text_row rows[] = {
		{ "gats\r\n", "get:s", ANSWERED },
		{ "gats", "get:s", ANSWERED },
		{ "gat \r\n", "get:s", ANSWERED },
		{ "gat 60\r\n", "get:s", ANSWERED },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

static void noreply_ends_the_first_line(void **state)
{
	static const struct text_row rows[] = {
		{ "set k 0 0 1 noreply\r\nv\r\n", "set:s", QUIET },
		{ "delete k noreply\r\n", "delete:s", QUIET },
		{ "incr k 1 noreply\n", "incr:s", QUIET },
		{ "touch k 60 noreply\r\n", "touch:s", QUIET },
		{ "flush_all noreply\r\n", "flush:s", QUIET },
		{ "verbosity 1 noreply\r\n", "other:s", QUIET },
		{ "get noreply\r\n", "get:s", ANSWERED },
		{ "set noreply 0 0 1\r\nv\r\n", "set:s", ANSWERED },
		{ "set k 0 0 8\r\n noreply\r\n", "set:s", ANSWERED },
		{ "delete xnoreply\r\n", "delete:s", ANSWERED },
		{ "incr q 1\r\n", "incr:s", ANSWERED },
		{ "delete k noreply", "delete:s", ANSWERED },
		{ "set k 0 0 1 noreply  \r\nv\r\n", "set:s", QUIET },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

static void meta_commands(void **state)
{
	static const struct text_row rows[] = {
		{ "mg k v t f\r\n", "get:s", ANSWERED },
		{ "ms k 1 T60\r\nv\r\n", "set:s", ANSWERED },
		{ "md k\r\n", "delete:s", ANSWERED },
		{ "ma k D2\r\n", "incr:s", ANSWERED },
		{ "me k\r\n", "other:s", ANSWERED },
		{ "mn\r\n", "other:s", ANSWERED },
		{ "mg k q\r\n", "get:s", QUIET },
		{ "mg k q v\r\n", "get:s", QUIET },
		{ "ms k 1 q\r\nv\r\n", "set:s", QUIET },
		{ "ms k 4 q\r\nhymn\r\n", "set:s", QUIET },
		{ "md q q\r\n", "delete:s", QUIET },
		{ "mg q v\r\n", "get:s", ANSWERED },
		{ "mg k Oq\r\n", "get:s", ANSWERED },
		{ "ms k 3\r\n q \r\n", "set:s", ANSWERED },
		{ "mg noreply\r\n", "get:s", ANSWERED },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

static void a_closing_mn_is_answered(void **state)
{
	static const struct text_row rows[] = {
		{ "mg k v q\r\nmn\r\n", "get:s", ANSWERED },
		{ "ms k 1 q\r\nv\r\nmn\r\n", "set:s", ANSWERED },
		{ "mg a v q\r\nmg b v q\r\n", "get:m", QUIET },
	};

	run_text_rows(*state, rows, ARRAY_SIZE(rows));
}

static const struct {
	unsigned int keys;
	const char *type;
} key_classes[] = {
	{ 1, "get:s" },	 { 2, "get:m" },   { 7, "get:m" },    { 8, "get:l" },
	{ 63, "get:l" }, { 64, "get:xl" }, { 300, "get:xl" },
};

/* The first key's length moves the others through every place in a word. */
static void text_gets_are_sized_by_their_keys(void **state)
{
	open_shop(*state, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		for (size_t first = 1; first <= 16; first++) {
			begin_row("%u keys, the first of %zu", key_classes[i].keys, first);
			start_request();
			add_text(first > 8 ? "gats 60 " : "get ");
			add_bytes('k', first);
			for (unsigned int key = 1; key < key_classes[i].keys; key++)
				add_text(key % 3 ? " k" : " a:longer:key");
			add_text("\r\n");
			expect_type(*state, key_classes[i].type, ANSWERED);
		}
	}
	expect_entries(*state);
}

static void meta_gets_are_sized_by_their_lines(void **state)
{
	open_shop(*state, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		begin_row("%u keys", key_classes[i].keys);
		start_request();
		for (unsigned int key = 0; key < key_classes[i].keys; key++)
			add_text("mg key v k q\r\n");
		add_text("mn\r\n");
		expect_type(*state, key_classes[i].type, ANSWERED);
	}
	expect_entries(*state);
}

static void binary_gets_are_sized_by_their_batch(void **state)
{
	open_shop(*state, AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		begin_row("%u keys", key_classes[i].keys);
		start_request();
		for (unsigned int key = 1; key < key_classes[i].keys; key++)
			add_binary(OP_GETKQ, 1 + key % 3);
		add_binary(OP_GET, 1);
		expect_type(*state, key_classes[i].type, ANSWERED);

		request.length -= BINARY_HEADER + 1;
		add_binary(OP_GETKQ, 1);
		if (key_classes[i].keys <= MEMCACHED_KEYS_XL)
			expect_type(*state, key_classes[i].type, QUIET);
		add_binary(OP_NOOP, 0);
		expect_type(*state, key_classes[i].type, ANSWERED);
	}
	expect_entries(*state);
}

static void other_commands_are_sized_by_their_bytes(void **state)
{
	static const struct {
		size_t bytes;
		const char *type;
	} rows[] = {
		{ 127, "set:s" },  { 128, "set:m" },   { 511, "set:m" },   { 512, "set:l" },
		{ 1023, "set:l" }, { 1024, "set:xl" }, { 8900, "set:xl" },
	};
	const char *const lines[] = { "set k 0 0 9\r\n", "ms k 9\r\n", "set k 0 0 9 noreply\r\n" };

	open_shop(*state, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("%zu bytes", rows[i].bytes);
		for (size_t line = 0; line < ARRAY_SIZE(lines); line++) {
			start_request();
			add_text(lines[line]);
			add_bytes(' ', rows[i].bytes - strlen(lines[line]));
			expect_type(*state, rows[i].type,
				    strstr(lines[line], "noreply") ? QUIET : ANSWERED);
		}
		start_request();
		add_binary(OP_SET, rows[i].bytes - BINARY_HEADER);
		expect_type(*state, rows[i].type, ANSWERED);
		request.bytes[MEMCACHED_FRAME_LEN + 1] = OP_SETQ;
		expect_type(*state, rows[i].type, QUIET);
	}
	expect_entries(*state);
}

static void noreply_after_the_longest_key(void **state)
{
	open_shop(*state, AF_INET);
	begin_row("cas with every field at its longest");
	start_request();
	add_text("cas ");
	add_bytes('k', 250);
	add_text(" 4294967295 2147483647 1 18446744073709551615 noreply\r\nv\r\n");
	expect_type(*state, "set:m", QUIET);
	expect_entries(*state);
}

static void every_binary_opcode(void **state)
{
	static const struct {
		const char *type;
		enum reply reply;
	} opcodes[256] = {
		[0x00] = { "get:s", ANSWERED },	   [0x09] = { "get:s", QUIET },
		[0x0c] = { "get:s", ANSWERED },	   [0x0d] = { "get:s", QUIET },
		[0x1d] = { "get:s", ANSWERED },	   [0x1e] = { "get:s", QUIET },
		[0x23] = { "get:s", ANSWERED },	   [0x24] = { "get:s", QUIET },
		[0x01] = { "set:s", ANSWERED },	   [0x11] = { "set:s", QUIET },
		[0x02] = { "set:s", ANSWERED },	   [0x12] = { "set:s", QUIET },
		[0x03] = { "set:s", ANSWERED },	   [0x13] = { "set:s", QUIET },
		[0x04] = { "delete:s", ANSWERED }, [0x14] = { "delete:s", QUIET },
		[0x05] = { "incr:s", ANSWERED },   [0x15] = { "incr:s", QUIET },
		[0x06] = { "incr:s", ANSWERED },   [0x16] = { "incr:s", QUIET },
		[0x07] = { "other:s", ANSWERED },  [0x17] = { "other:s", QUIET },
		[0x08] = { "flush:s", ANSWERED },  [0x18] = { "flush:s", QUIET },
		[0x0e] = { "append:s", ANSWERED }, [0x19] = { "append:s", QUIET },
		[0x0f] = { "append:s", ANSWERED }, [0x1a] = { "append:s", QUIET },
		[0x10] = { "stats:s", ANSWERED },  [0x1c] = { "touch:s", ANSWERED },
	};

	open_shop(*state, AF_INET);
	for (unsigned int opcode = 0; opcode < ARRAY_SIZE(opcodes); opcode++) {
		begin_row("opcode %#x", opcode);
		start_request();
		add_binary(opcode, 3);
		expect_type(*state, opcodes[opcode].type ?: "other:s", opcodes[opcode].reply);
	}
	expect_entries(*state);
}

static void padding_is_not_part_of_a_request(void **state)
{
	static const struct {
		const char *text, *padding, *type;
	} rows[] = {
		{ "get k\r\n", " a b c d e f g h", "get:s" },
		{ "ge", "t k\r\n", "other:s" },
		{ "delete k", " noreply\r\n", "delete:s" },
	};
	struct test_service *shop = *state;
	struct test_frame frame;

	open_shop(shop, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct weir_path client = test_service_client(shop, 1);
		const struct weir_served before = test_service_served(shop, 0);

		begin_row("row %zu", i);
		start_request();
		add_text(rows[i].text);
		frame_build(&frame, &client, request.bytes, request.length, NULL);
		memcpy(frame.bytes + frame.length, rows[i].padding, strlen(rows[i].padding));
		frame.length += strlen(rows[i].padding);
		expect_run(shop->box, &frame, XDP_TX, EVENT(requests));
		expect_filed(shop, &before, rows[i].type, ANSWERED);
	}
	expect_entries(shop);
}

static void a_request_needs_its_frame_header(void **state)
{
	struct weir_path client;

	open_shop(*state, AF_INET);
	client = test_service_client(*state, 1);
	start_request();
	for (size_t length = 0; length < MEMCACHED_FRAME_LEN; length++) {
		begin_row("%zu bytes", length);
		expect_refused(*state, &client, request.bytes, length, REASON(short_request));
	}
}

static void a_quiet_request_may_still_be_answered(void **state)
{
	struct weir_path client;
	struct order order;

	open_shop(*state, AF_INET);
	client = test_service_client(*state, 1);
	begin_row("a hit");
	start_request();
	add_text("mg k v q\r\n");
	order = expect_type(*state, "get:s", QUIET);
	expect_entries(*state);
	start_request();
	add_text("VA 1\r\nv\r\n");
	expect_returned(*state, &order, &client, request.bytes, request.length, NULL);
}

static void expect_traits(struct test_service *shop, unsigned int wanted)
{
	const struct weir_path client = test_service_client(shop, 1);
	const struct weir_request *entry;

	expect_forwarded(shop, &client, request.bytes, request.length, NULL);
	entry = &test_service_read_table(
		shop, 0)[(test_service_load(shop, 0).next_ticket - 1) % WEIR_TABLE_SIZE];
	expect(entry->traits == (wanted | WEIR_REQUEST_ORDERED));
}

#define WRITES	WEIR_REQUEST_WRITES
#define SEVERAL WEIR_REQUEST_SEVERAL
#define CAS	WEIR_REQUEST_READS_CAS

static void whatever_may_change_the_cache_is_a_write(void **state)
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

	open_shop(*state, AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("row %zu", i);
		start_request();
		add_text(rows[i].text);
		expect_traits(*state, rows[i].traits);
	}
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		begin_row("pair %zu", i);
		start_request();
		add_binary(pairs[i].first, 3);
		add_binary(pairs[i].second, 0);
		expect_traits(*state, pairs[i].traits);
	}
	for (size_t length = 1; length <= 16; length++) {
		begin_row("a second command after a key of %zu bytes", length);
		start_request();
		add_text("get ");
		add_bytes('k', length);
		add_text("\n");
		expect_traits(*state, 0);
		add_text("md a\n");
		expect_traits(*state, WRITES | SEVERAL);

		begin_row("a flag after a key of %zu bytes", length);
		start_request();
		add_text("mg ");
		add_bytes('T', length);
		add_text(" T9\r\n");
		expect_traits(*state, WRITES);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(whatever_may_change_the_cache_is_a_write),
		cmocka_unit_test(text_commands),
		cmocka_unit_test(spaces_alone_are_no_keys),
		cmocka_unit_test(a_gat_without_arguments_is_small),
		cmocka_unit_test(noreply_ends_the_first_line),
		cmocka_unit_test(meta_commands),
		cmocka_unit_test(a_closing_mn_is_answered),
		cmocka_unit_test(text_gets_are_sized_by_their_keys),
		cmocka_unit_test(meta_gets_are_sized_by_their_lines),
		cmocka_unit_test(binary_gets_are_sized_by_their_batch),
		cmocka_unit_test(other_commands_are_sized_by_their_bytes),
		cmocka_unit_test(noreply_after_the_longest_key),
		cmocka_unit_test(every_binary_opcode),
		cmocka_unit_test(padding_is_not_part_of_a_request),
		cmocka_unit_test(a_request_needs_its_frame_header),
		cmocka_unit_test(a_quiet_request_may_still_be_answered),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
