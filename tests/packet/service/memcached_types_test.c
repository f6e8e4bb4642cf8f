// SPDX-License-Identifier: MIT
/* The type of a memcached request, and whether it counts as waiting for a reply. */
#include <stdio.h>

#include "packet/service/memcached_request.h"
#include "support/test.h"

enum reply {
	ANSWERED,
	QUIET
};

/* A table is read whole, which emulation makes slow, so a test checks its entries together. */
static struct filed {
	char row[64];
	__u32 ticket;
	enum reply reply;
} filed[WEIR_TABLE_SIZE];
static size_t filed_count;

static void open_service(int family)
{
	test_service_open(memcached_service(), family, 1);
	filed_count = 0;
}

static void expect_entries(void)
{
	const struct weir_request *entries = table_of(0);

	for (const struct filed *one = filed; one < filed + filed_count; one++) {
		enum weir_request_state state = entries[one->ticket % WEIR_TABLE_SIZE].state;

		begin_row("%s", one->row);
		expect(state ==
		       (one->reply == QUIET ? WEIR_REQUEST_SETTLED : WEIR_REQUEST_WAITING));
	}
}

static void expect_filed(const struct weir_served *before, const char *type, enum reply reply)
{
	struct filed *one = &filed[filed_count++];

	expect_served(before, type);
	*one = (struct filed){ .ticket = load_of(0).next_ticket - 1, .reply = reply };
	snprintf(one->row, sizeof(one->row), "%s", row_name());
}

static struct forwarded expect_type(const char *type, enum reply reply)
{
	const struct weir_path client = client_path(1);
	const struct weir_served before = served_by(0);
	struct forwarded sent = expect_forwarded(&client, request.bytes, request.length, NULL);

	expect_filed(&before, type, reply);
	return sent;
}

TEST(text_and_meta_commands)
{
	static const struct {
		const char *text, *type;
		enum reply reply;
	} rows[] = {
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
		/* memcached takes any run of spaces for one, and a line may end in spaces. */
		{ "get k \r\n", "get:s", ANSWERED },
		{ "get k \n", "get:s", ANSWERED },
		{ "get          k\r\n", "get:s", ANSWERED },
		{ "get a b c d e f g \r\n", "get:m", ANSWERED },
		{ "get \r\n", "get:s", ANSWERED },
		/* A gat with no key is small. */
		{ "gats\r\n", "get:s", ANSWERED },
		{ "gats", "get:s", ANSWERED },
		{ "gat \r\n", "get:s", ANSWERED },
		{ "gat 60\r\n", "get:s", ANSWERED },
		/* noreply counts only as the last word of the first line. */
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
		/* The meta commands, whose flag q counts only after the key. */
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
		/* A closing mn is always answered. */
		{ "mg k v q\r\nmn\r\n", "get:s", ANSWERED },
		{ "ms k 1 q\r\nv\r\nmn\r\n", "set:s", ANSWERED },
		{ "mg a v q\r\nmg b v q\r\n", "get:m", QUIET },
	};

	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("row %zu, '%.*s'", i, (int)strcspn(rows[i].text, "\r\n"), rows[i].text);
		start_request(rows[i].text);
		expect_type(rows[i].type, rows[i].reply);
	}
	expect_entries();
}

static const struct {
	unsigned int keys;
	const char *type;
} key_classes[] = {
	{ 1, "get:s" },	 { 2, "get:m" },   { 7, "get:m" },    { 8, "get:l" },
	{ 63, "get:l" }, { 64, "get:xl" }, { 300, "get:xl" },
};

/* The first key's length moves the others through every place in a word. */
TEST(text_gets_are_sized_by_their_keys)
{
	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		for (size_t first = 1; first <= 16; first++) {
			begin_row("%u keys, the first of %zu", key_classes[i].keys, first);
			start_request(first > 8 ? "gats 60 " : "get ");
			add_bytes('k', first);
			for (unsigned int key = 1; key < key_classes[i].keys; key++)
				add_text(key % 3 ? " k" : " a:longer:key");
			add_text("\r\n");
			expect_type(key_classes[i].type, ANSWERED);
		}
	}
	expect_entries();
}

TEST(meta_gets_are_sized_by_their_lines)
{
	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		begin_row("%u keys", key_classes[i].keys);
		start_request("");
		for (unsigned int key = 0; key < key_classes[i].keys; key++)
			add_text("mg key v k q\r\n");
		add_text("mn\r\n");
		expect_type(key_classes[i].type, ANSWERED);
	}
	expect_entries();
}

TEST(binary_gets_are_sized_by_their_batch)
{
	open_service(AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(key_classes); i++) {
		begin_row("%u keys", key_classes[i].keys);
		start_request("");
		for (unsigned int key = 1; key < key_classes[i].keys; key++)
			add_binary(OP_GETKQ, 1 + key % 3);
		add_binary(OP_GET, 1);
		expect_type(key_classes[i].type, ANSWERED);

		request.length -= BINARY_HEADER + 1;
		add_binary(OP_GETKQ, 1);
		if (key_classes[i].keys <= MEMCACHED_KEYS_XL)
			expect_type(key_classes[i].type, QUIET);
		add_binary(OP_NOOP, 0);
		expect_type(key_classes[i].type, ANSWERED);
	}
	expect_entries();
}

TEST(other_commands_are_sized_by_their_bytes)
{
	static const struct {
		size_t bytes;
		const char *type;
	} rows[] = {
		{ 127, "set:s" },  { 128, "set:m" },   { 511, "set:m" },   { 512, "set:l" },
		{ 1023, "set:l" }, { 1024, "set:xl" }, { 8900, "set:xl" },
	};
	const char *const lines[] = { "set k 0 0 9\r\n", "ms k 9\r\n", "set k 0 0 9 noreply\r\n" };

	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		begin_row("%zu bytes", rows[i].bytes);
		for (size_t line = 0; line < ARRAY_SIZE(lines); line++) {
			start_request(lines[line]);
			add_bytes(' ', rows[i].bytes - strlen(lines[line]));
			expect_type(rows[i].type,
				    strstr(lines[line], "noreply") ? QUIET : ANSWERED);
		}
		start_request("");
		add_binary(OP_SET, rows[i].bytes - BINARY_HEADER);
		expect_type(rows[i].type, ANSWERED);
		request.bytes[MEMCACHED_FRAME_LEN + 1] = OP_SETQ;
		expect_type(rows[i].type, QUIET);
	}
	expect_entries();
}

TEST(noreply_after_the_longest_key)
{
	open_service(AF_INET);
	begin_row("cas with every field at its longest");
	start_request("cas ");
	add_bytes('k', 250);
	add_text(" 4294967295 2147483647 1 18446744073709551615 noreply\r\nv\r\n");
	expect_type("set:m", QUIET);
	expect_entries();
}

TEST(every_binary_opcode)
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

	open_service(AF_INET);
	for (unsigned int opcode = 0; opcode < ARRAY_SIZE(opcodes); opcode++) {
		begin_row("opcode %#x", opcode);
		start_request("");
		add_binary(opcode, 3);
		expect_type(opcodes[opcode].type ?: "other:s", opcodes[opcode].reply);
	}
	expect_entries();
}

TEST(padding_is_not_part_of_a_request)
{
	static const struct {
		const char *text, *padding, *type;
	} rows[] = {
		{ "get k\r\n", " a b c d e f g h", "get:s" },
		{ "ge", "t k\r\n", "other:s" },
		{ "delete k", " noreply\r\n", "delete:s" },
	};
	struct test_frame frame;

	open_service(AF_INET);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct weir_path client = client_path(1);
		const struct weir_served before = served_by(0);

		begin_row("row %zu", i);
		start_request(rows[i].text);
		frame_build(&frame, &client, request.bytes, request.length, NULL);
		memcpy(frame.bytes + frame.length, rows[i].padding, strlen(rows[i].padding));
		frame.length += strlen(rows[i].padding);
		expect_run(fixture.box, &frame, XDP_TX, EVENT(requests));
		expect_filed(&before, rows[i].type, ANSWERED);
	}
	expect_entries();
}

TEST(a_request_needs_its_frame_header)
{
	open_service(AF_INET);
	start_request("");
	for (size_t length = 0; length < MEMCACHED_FRAME_LEN; length++) {
		begin_row("%zu bytes", length);
		expect_refused(client_path(1), request.bytes, length, REASON(short_request));
	}
}

TEST(a_quiet_request_may_still_be_answered)
{
	struct forwarded sent;

	open_service(AF_INET);
	begin_row("a hit");
	start_request("mg k v q\r\n");
	sent = expect_type("get:s", QUIET);
	expect_entries();
	start_request("VA 1\r\nv\r\n");
	expect_returned(&sent, request.bytes, request.length, NULL);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
