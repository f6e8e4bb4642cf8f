// SPDX-License-Identifier: MIT
/* Reading a record whose type has changed in every way that a later layout may change it. */
#include <bpf/btf.h>

#include "control/migrate/convert.h"
#include "support/test.h"

struct part_then {
	__u8 kept, dropped;
};

struct record_then {
	__u32 kind;
	__s16 offset;
	struct part_then parts[2];
	__u16 reshaped;
};

struct part_now {
	__u16 added, kept;
};

struct record_now {
	__s64 offset;
	struct part_now parts[3];
	struct part_now reshaped;
	__u32 kind;
};

#define ADD_FIELD(btf, record, name, type) \
	btf__add_field(btf, #name, type, 8 * offsetof(struct record, name), 0)

static int describe_then(struct btf *btf)
{
	int byte = btf__add_int(btf, "u8", 1, 0),
	    half = btf__add_int(btf, "s16", 2, BTF_INT_SIGNED);
	int kind = btf__add_enum(btf, "kind", 4), part, parts, record;

	btf__add_enum_value(btf, "RED", 1);
	btf__add_enum_value(btf, "GREEN", 2);
	part = btf__add_struct(btf, "part", sizeof(struct part_then));
	ADD_FIELD(btf, part_then, kept, byte);
	ADD_FIELD(btf, part_then, dropped, byte);
	parts = btf__add_array(btf, byte, btf__add_typedef(btf, "alias", part), 2);
	record = btf__add_struct(btf, "record", sizeof(struct record_then));
	ADD_FIELD(btf, record_then, kind, kind);
	ADD_FIELD(btf, record_then, offset, half);
	ADD_FIELD(btf, record_then, parts, parts);
	ADD_FIELD(btf, record_then, reshaped, half);
	return record;
}

static int describe_now(struct btf *btf)
{
	int half = btf__add_int(btf, "u16", 2, 0),
	    wide = btf__add_int(btf, "s64", 8, BTF_INT_SIGNED);
	int kind = btf__add_enum(btf, "kind", 4), part, parts, record;

	btf__add_enum_value(btf, "BLUE", 2);
	btf__add_enum_value(btf, "GREEN", 7);
	part = btf__add_struct(btf, "part", sizeof(struct part_now));
	ADD_FIELD(btf, part_now, added, half);
	ADD_FIELD(btf, part_now, kept, half);
	parts = btf__add_array(btf, half, part, 3);
	record = btf__add_struct(btf, "record", sizeof(struct record_now));
	ADD_FIELD(btf, record_now, offset, wide);
	ADD_FIELD(btf, record_now, parts, parts);
	ADD_FIELD(btf, record_now, reshaped, part);
	ADD_FIELD(btf, record_now, kind, kind);
	return record;
}

TEST(fields_and_enums_go_by_their_names)
{
	static const struct part_now parts[3] = { { 0, 200 }, { 0, 3 } };
	struct record_then then = { 2, -5, { { 200, 9 }, { 3, 9 } }, 9 };
	struct btf *old = btf__new_empty(), *new = btf__new_empty();
	struct record_now now = { 0 };

	convert_value((struct typed_value){ new, describe_now(new), &now },
		      (struct typed_value){ old, describe_then(old), &then });
	assert_int_equal(now.kind, 7);
	assert_true(now.offset == -5);
	assert_memory_equal(now.parts, parts, sizeof(parts));
	assert_true(!now.reshaped.added && !now.reshaped.kept);
	btf__free(old);
	btf__free(new);
}

TEST_MAIN()
