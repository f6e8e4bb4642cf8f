// SPDX-License-Identifier: MIT
#include "control/migrate/convert.h"

#include <bpf/btf.h>
#include <string.h>

#include "common/util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a number's first bytes are its lowest");

/* Looks through typedefs and qualifiers. */
static const struct btf_type *type_of(struct typed_value value)
{
	return btf__type_by_id(value.btf, btf__resolve_type(value.btf, value.type));
}

static const char *name_in(struct typed_value value, __u32 offset)
{
	return btf__name_by_offset(value.btf, offset);
}

static struct typed_value part_of(struct typed_value whole, __u32 type, size_t offset)
{
	return (struct typed_value){ whole.btf, type, whole.bytes + offset };
}

static bool is_number(const struct btf_type *type)
{
	return (btf_is_int(type) || btf_is_enum(type)) && type->size <= sizeof(__u64);
}

static __u64 read_number(struct typed_value value)
{
	const struct btf_type *type = type_of(value);
	bool negative = btf_is_int(type) && (btf_int_encoding(type) & BTF_INT_SIGNED) &&
			((const __s8 *)value.bytes)[type->size - 1] < 0;
	__u64 number = negative ? UINT64_MAX : 0;

	memcpy(&number, value.bytes, type->size);
	return number;
}

/* Gives an enum's value the number that its name has now. Other numbers, such as flags, stay. */
static __u64 renumber(struct typed_value to, struct typed_value from, __u64 number)
{
	const struct btf_type *now = type_of(to), *then = type_of(from);

	for (int i = 0; btf_is_enum(then) && i < btf_vlen(then); i++)
		for (int j = 0; btf_is_enum(now) && j < btf_vlen(now); j++)
			if ((__u32)btf_enum(then)[i].val == number &&
			    !strcmp(name_in(from, btf_enum(then)[i].name_off),
				    name_in(to, btf_enum(now)[j].name_off)))
				return (__u32)btf_enum(now)[j].val;
	return number;
}

/* NOLINTBEGIN(misc-no-recursion): types nest only a few deep */
static void convert_array(struct typed_value to, struct typed_value from)
{
	const struct btf_array *now = btf_array(type_of(to)), *then = btf_array(type_of(from));
	size_t size_now = btf__resolve_size(to.btf, now->type);
	size_t size_then = btf__resolve_size(from.btf, then->type);

	for (__u32 i = 0; i < MIN(now->nelems, then->nelems); i++)
		convert_value(part_of(to, now->type, i * size_now),
			      part_of(from, then->type, i * size_then));
}

/* The layout has no bit fields. */
static void convert_fields(struct typed_value to, struct typed_value from)
{
	const struct btf_type *now = type_of(to), *then = type_of(from);

	for (int i = 0; i < btf_vlen(then); i++)
		for (int j = 0; j < btf_vlen(now); j++)
			if (!strcmp(name_in(from, btf_members(then)[i].name_off),
				    name_in(to, btf_members(now)[j].name_off)))
				convert_value(part_of(to, btf_members(now)[j].type,
						      btf_member_bit_offset(now, j) / 8),
					      part_of(from, btf_members(then)[i].type,
						      btf_member_bit_offset(then, i) / 8));
}

void convert_value(struct typed_value to, struct typed_value from)
{
	const struct btf_type *now = type_of(to), *then = type_of(from);

	if (is_number(now) && is_number(then))
		memcpy(to.bytes, &(__u64){ renumber(to, from, read_number(from)) }, now->size);
	else if (btf_is_array(now) && btf_is_array(then))
		convert_array(to, from);
	else if (btf_is_composite(now) && btf_is_composite(then))
		convert_fields(to, from);
}
/* NOLINTEND(misc-no-recursion) */
