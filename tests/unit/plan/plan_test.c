// SPDX-License-Identifier: MIT
/* Laying out plans, picking from them, and naming types. */
#include <stdio.h>

#include "common/util.h"
#include "memcached_types.h"
#include "pick.h"
#include "plan/service/arrange.h"
#include "plan/service/types.h"
#include "support/test.h"
#include "support/vectors.h"

#define RANDOM_PLANS 60

static const struct weir_service memcached = { .protocol = WEIR_PROTOCOL_MEMCACHED };

static struct weir_service raw(unsigned int length)
{
	return (struct weir_service){ .protocol = WEIR_PROTOCOL_RAW, .type_at.length = length };
}

/* Marks the queues in use that are in the group, or with -1 in any, and counts them. */
static unsigned int mark_group(const struct weir_plan *plan, const bool *in_use, int group,
			       bool *marks)
{
	unsigned int count = 0;

	for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++) {
		marks[queue] = in_use[queue] && (group < 0 || plan->queue_group[queue] == group);
		count += marks[queue];
	}
	return count;
}

/* The queue that the XDP program's own code picks while every queue is idle. */
static __u32 pick(const struct weir_plan *plan, enum weir_policy policy, __u32 type, __u32 turn,
		  __u32 flow_hash)
{
	static const struct weir_board board;

	return weir_pick_queue(
		plan, &board, policy,
		&(struct weir_pick){ .type = type, .flow_hash = flow_hash, .turn = turn });
}

/* A round of picks must reach each of the group's queues once, or each of those that it borrows. */
static void check_group(const struct weir_plan *plan, const bool *in_use, int group)
{
	bool due[WEIR_MAX_QUEUES];
	__u32 turn = 0;
	unsigned int count = mark_group(plan, in_use, group, due);

	count = count ?: mark_group(plan, in_use, WEIR_DEFAULT_GROUP, due);
	count = count ?: mark_group(plan, in_use, -1, due);
	assert_int_equal(plan->groups[group].count, count);
	while (count--) {
		__u32 queue = pick(plan, WEIR_POLICY_AUTO, group, turn++, 0);

		assert_true(due[queue]);
		due[queue] = false;
	}
}

TEST(every_type_is_served_by_the_right_queues)
{
	/* One plan throughout, since the control code rearranges the last one too. */
	struct weir_plan plan = { 0 };
	bool in_use[WEIR_MAX_QUEUES], marks[WEIR_MAX_QUEUES];
	uint64_t random = 0;

	for (int group = 0; group < WEIR_MAX_GROUPS; group++)
		plan.type_group[group] = group;
	for (unsigned int i = 0; i < RANDOM_PLANS; i++) {
		for (unsigned int queue = 0; queue < WEIR_MAX_QUEUES; queue++) {
			in_use[queue] = vectors_mix(++random) % (1U << i % 12) == 0;
			plan.queue_group[queue] = vectors_mix(++random) % WEIR_MAX_GROUPS;
		}
		plan_arrange(&plan, in_use);
		assert_int_equal(plan.count, mark_group(&plan, in_use, -1, marks));
		for (int group = 0; group < WEIR_MAX_GROUPS; group++)
			check_group(&plan, in_use, group);
	}
}

TEST(hashes_cover_the_queues_in_use)
{
	const bool in_use[WEIR_MAX_QUEUES] = { [3] = true, [WEIR_MAX_QUEUES - 1] = true };
	struct weir_plan plan = { 0 };

	plan_arrange(&plan, in_use);
	assert_int_equal(pick(&plan, WEIR_POLICY_HASH, 0, 0, 0), 3);
	assert_int_equal(pick(&plan, WEIR_POLICY_HASH, 0, 0, INT32_MAX), 3);
	assert_int_equal(pick(&plan, WEIR_POLICY_HASH, 0, 0, UINT32_MAX), WEIR_MAX_QUEUES - 1);
}

TEST(dissolving_touches_one_group)
{
	const struct weir_plan kept = { .wide_types[1] = 2000,
					.type_group = { [2] = 2, [WEIR_FIRST_WIDE_TYPE + 1] = 2 },
					.queue_group[0] = 2,
					.groups[2].name = "kept" };
	struct weir_plan plan = kept;

	plan.wide_types[0] = 1000;
	plan.type_group[1] = plan.type_group[WEIR_FIRST_WIDE_TYPE] = 1;
	plan.type_group[WEIR_OTHER_TYPE] = plan.queue_group[WEIR_MAX_QUEUES - 1] = 1;
	plan.groups[1] = (struct weir_group){ .name = "gone", .first = 1, .count = 1 };
	plan_dissolve(&plan, 1);
	assert_memory_equal(&plan, &kept, offsetof(struct weir_plan, order));
}

/* The one type that text names. */
static unsigned int only_type(const struct weir_service *service, struct weir_plan *plan,
			      const char *text)
{
	bool chosen[WEIR_MAX_TYPES] = { false };
	unsigned int count = 0, type = 0;

	assert_ok(types_parse(service, plan, text, chosen));
	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++) {
		count += chosen[i];
		type = chosen[i] ? i : type;
	}
	assert_int_equal(count, 1);
	return type;
}

TEST(memcached_names)
{
	const char *const bad[] = { "", "get:", "get:xxl", ":s", "gets", "4" };
	bool chosen[WEIR_MAX_TYPES] = { false };

	assert_int_equal(only_type(&memcached, NULL, "GET:xl"), MEMCACHED_TYPE(MEMCACHED_GET, 3));
	for (unsigned int type = 0; type < MEMCACHED_TYPE(MEMCACHED_COMMAND_COUNT, 0); type++)
		assert_int_equal(
			only_type(&memcached, NULL, type_text(&memcached, NULL, type).text), type);
	assert_string_equal(type_text(&memcached, NULL, WEIR_MAX_TYPES - 1).text, "other");

	assert_ok(types_parse(&memcached, NULL, "set", chosen));
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_fails(types_parse(&memcached, NULL, bad[i], chosen), EINVAL, "get set");
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		assert_int_equal(chosen[type], type / MEMCACHED_CLASSES == MEMCACHED_SET);
}

TEST(a_raw_type_must_fit_its_field)
{
	const struct weir_service one = raw(1), two = raw(2), eight = raw(8);
	bool chosen[WEIR_MAX_TYPES] = { false };
	struct weir_plan plan = { 0 };

	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++)
		assert_int_equal(only_type(&one, &plan, type_text(&one, &plan, type).text), type);
	assert_int_equal(plan.wide_types[0], 0);
	assert_fails(types_parse(&one, &plan, "256", chosen), EINVAL, "up to 255");
	assert_fails(types_parse(&two, &plan, "65536", chosen), EINVAL, "up to 65535");
	assert_fails(types_parse(&two, &plan, "get", chosen), EINVAL, "'get'");
	assert_string_equal(
		type_text(&eight, &plan, only_type(&eight, &plan, "0xffffffffffffffff")).text,
		"18446744073709551615");
}

TEST(wide_types_get_an_index_each)
{
	const struct weir_service service = raw(2);
	bool chosen[WEIR_MAX_TYPES] = { false };
	struct weir_plan plan = { 0 };
	char text[16];

	assert_string_equal(type_text(&service, &plan, WEIR_FIRST_WIDE_TYPE).text, "other");
	/* The second pass finds the indexes that the first gave out. */
	for (unsigned int i = 0; i < 2 * WEIR_MAX_WIDE_TYPES; i++) {
		unsigned int nth = i % WEIR_MAX_WIDE_TYPES, value = 255 - nth;
		unsigned int type = WEIR_FIRST_WIDE_TYPE + nth;

		snprintf(text, sizeof(text), "%u", value);
		assert_int_equal(only_type(&service, &plan, text), type);
		assert_int_equal(weir_raw_type(&plan, value, 2), type);
		assert_string_equal(type_text(&service, &plan, type).text, text);
	}
	assert_fails(types_parse(&service, &plan, "192", chosen), ENOSPC, "at most 63");
	assert_int_equal(weir_raw_type(&plan, 192, 2), WEIR_OTHER_TYPE);
	assert_string_equal(type_text(&service, &plan, WEIR_OTHER_TYPE).text, "other");
	assert_int_equal(only_type(&service, &plan, "191"), 191);
}

TEST_MAIN()
