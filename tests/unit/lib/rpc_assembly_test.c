// SPDX-License-Identifier: MIT
/* Reassembly of RPC messages, with the clock in the test's hands. */
#include "lib/rpc/rpc_assembly.h"
#include "support/test.h"

static struct rpc_assembly assembly;
static struct rpc_message *whole;
static uint64_t now;

static int reset(void **state)
{
	(void)state;
	rpc_assembly_clear(&assembly);
	free(whole);
	whole = NULL;
	assembly.given_up = now = 0;
	return 0;
}

static int add(uint16_t port, uint32_t id, uint8_t part, uint8_t parts, const char *text)
{
	struct rpc_datagram datagram = {
		.hdr = { .id = id, .part = part, .parts = parts },
		.length = strlen(text),
		.path.peer.v4 = { .sin_family = AF_INET, .sin_port = port },
	};

	memcpy(datagram.payload, text, datagram.length);
	free(whole);
	return rpc_assembly_add(&assembly, &datagram, now, &whole);
}

static void assert_whole(const char *text)
{
	assert_true(whole && whole->length == strlen(text) &&
		    !memcmp(whole->data, text, whole->length));
}

TEST(parts_come_in_any_order_and_size_and_twice)
{
	assert_ok(add(1, 1, 2, 3, "end"));
	assert_ok(add(1, 1, 0, 3, "the "));
	assert_ok(add(1, 1, 0, 3, "another "));
	assert_null(whole);
	assert_ok(add(1, 1, 1, 3, ""));
	assert_whole("the end");
	assert_int_equal(assembly.count + assembly.parts + assembly.given_up, 0);
}

TEST(senders_and_ids_are_kept_apart)
{
	assert_ok(add(1, 1, 0, 2, "a"));
	assert_ok(add(2, 1, 0, 2, "b"));
	assert_ok(add(1, 2, 0, 2, "c"));
	assert_ok(add(2, 1, 1, 2, "B"));
	assert_whole("bB");
	assert_ok(add(1, 2, 1, 2, "C"));
	assert_whole("cC");
	assert_ok(add(1, 1, 1, 2, "A"));
	assert_whole("aA");
}

TEST(a_part_that_disagrees_is_refused)
{
	assert_ok(add(1, 1, 0, 2, "a"));
	assert_int_equal(add(1, 1, 200, 255, "far outside"), -EBADMSG);
	assert_ok(add(1, 1, 1, 2, "b"));
	assert_whole("ab");
}

TEST(old_parts_expire)
{
	assert_ok(add(1, 1, 0, 2, "old"));
	now = 1;
	assert_ok(add(1, 2, 0, 2, "new"));
	rpc_assembly_expire(&assembly, RPC_ASSEMBLY_NS);
	assert_int_equal(assembly.given_up, 1);
	assert_ok(add(1, 1, 1, 2, "er"));
	assert_null(whole);
	assert_ok(add(1, 2, 1, 2, "er"));
	assert_whole("newer");
}

TEST(memory_is_bounded)
{
	for (unsigned int id = 0; id < 1000; id++) {
		assert_ok(add(1, id, 0, id < 500 ? WEIR_RPC_MAX_PARTS : 2, "a"));
		assert_in_range(assembly.parts, 1, RPC_ASSEMBLY_PARTS);
	}
	assert_int_equal(assembly.given_up, 1000 - RPC_ASSEMBLY_MESSAGES);
	assert_ok(add(1, 1000 - RPC_ASSEMBLY_MESSAGES, 1, 2, "b"));
	assert_whole("ab");
}

TEST_MAIN(.before_each = reset)
