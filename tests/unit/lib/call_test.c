// SPDX-License-Identifier: MIT
/* Checking a call's arguments, and saying how two ranks' calls differ. */
#include "common/util.h"
#include "lib/engine/call.h"
#include "support/test.h"

static uint32_t values[16];

TEST(arguments_are_checked)
{
	static const struct {
		struct call call;
		const char *complaint;
	} rows[] = {
		{ { values, values, 16, .type = WEIR_F32, .op = WEIR_AVG }, NULL },
		{ { values, values + 8, 8, .type = WEIR_I32 }, NULL },
		{ { values + 8, values, 8, .type = WEIR_I32 }, NULL },
		{ { NULL, NULL, 0, .type = WEIR_I32 }, NULL },
		{ { values, values, (1ULL << 32) + 1, .type = WEIR_I32 }, NULL },
		{ { values, values + 7, 8, .type = WEIR_I32 }, "overlap" },
		{ { values + 7, values, 8, .type = WEIR_I32 }, "overlap" },
		{ { NULL, values, 1, .type = WEIR_I32 }, "input buffer is NULL" },
		{ { values, NULL, 1, .type = WEIR_I32 }, "output buffer is NULL" },
		{ { (char *)values + 1, values + 8, 1, .type = WEIR_F32, .op = WEIR_SUM },
		  "aligned for float32" },
		{ { values, (char *)values + 34, 1, .type = WEIR_I32 }, "aligned for int32" },
		{ { values, values, SIZE_MAX, .type = WEIR_I32 }, "more than memory" },
		/* Its size in bytes wraps to 4. */
		{ { values, values + 1, (1ULL << 62) + 1, .type = WEIR_I32 }, "more than memory" },
		{ { values, values, 0, .type = 256 }, "256 is not a type" },
		{ { values, values, 1, .type = -1 }, "-1 is not a type" },
		{ { values, values, 0, .type = WEIR_I32, .op = 256 }, "256 is not an operation" },
		{ { values, values, 1, WEIR_BF16, .op = WEIR_BXOR },
		  "xor is for integers, not for bfloat16" },
		{ { values, NULL, 1, .collective = WEIR_COLLECTIVE_REDUCE }, NULL },
		{ { values, NULL, 1, .collective = WEIR_COLLECTIVE_REDUCE, .root = 1 },
		  "output buffer" },
		{ { .collective = WEIR_COLLECTIVE_BROADCAST, .root = -1 }, "the root is -1" },
		{ { .collective = WEIR_COLLECTIVE_BROADCAST, .root = 4 }, "from 0 to 3" },
		{ { values, values + 2, 2, .collective = WEIR_COLLECTIVE_REDUCE_SCATTER }, NULL },
		{ { values, values + 8, 2, .collective = WEIR_COLLECTIVE_REDUCE_SCATTER }, NULL },
		{ { values, values, 2, .collective = WEIR_COLLECTIVE_REDUCE_SCATTER },
		  "not this rank's part" },
		{ { values + 2, values, 2, .collective = WEIR_COLLECTIVE_ALLGATHER }, NULL },
		{ { values + 7, values, 2, .collective = WEIR_COLLECTIVE_ALLGATHER },
		  "not this rank's part" },
		{ { values, values, 1ULL << 60, .collective = WEIR_COLLECTIVE_ALLGATHER },
		  "more than memory" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		const struct session session = { .rank = 1, .size = 4 };
		struct call call = rows[i].call;

		if (rows[i].complaint)
			assert_fails(call_prepare(&call, &session), EINVAL, rows[i].complaint);
		else
			assert_ok(call_prepare(&call, &session));
	}
}

/* The box compares descriptions byte for byte. */
TEST(a_description_holds_nothing_of_the_buffers)
{
	const struct call call = { values, values + 1, 1ULL << 40, WEIR_F32, .op = WEIR_AVG };
	const struct weir_call wanted = { .count = 1ULL << 40, .type = WEIR_F32, .op = WEIR_AVG };
	const struct weir_call described = call_describe(&call, 0);

	assert_memory_equal(&described, &wanted, sizeof(wanted));
}

TEST(a_conflict_names_the_lower_rank_first)
{
	static const struct {
		struct weir_call call;
		const char *what, *asked;
	} rows[] = {
		{ { .count = UINT64_MAX, .type = WEIR_F32 },
		  "the count: ",
		  "sum of 18446744073709551615 float32" },
		{ { .count = 5, .type = WEIR_F32 }, "the type: ", "sum of 5 float32" },
		{ { .count = 5, .op = WEIR_AVG }, "the operation: ", "avg of 5 int32" },
		{ { .count = 5, .collective = 1, .root = 9 },
		  "the collective: ",
		  "5 int32 at root 9" },
		{ { .count = 5, .collective = 99 }, "the collective: ", "an unknown collective" },
		{ { .count = 5, .type = 200, .op = 100 },
		  "the type: ",
		  "unknown reduction of 5 of an unknown type" },
	};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(rows); i++) {
		struct weir_call calls[2];

		calls[i % 2] = (struct weir_call){ .count = 5, .rank = 2 };
		calls[!(i % 2)] = rows[i / 2].call;
		calls[!(i % 2)].rank = 63;
		assert_fails(call_explain_conflict(calls), EINVAL, rows[i / 2].what);
		assert_non_null(strstr(last_error(), ": rank 2 asked for the sum of 5 int32, and"));
		assert_non_null(strstr(last_error(), rows[i / 2].asked));
	}
}

TEST_MAIN()
