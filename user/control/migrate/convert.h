/* SPDX-License-Identifier: MIT */
/* Copying a value from one version of its type to another, by the names in their BTF. */
#pragma once

#include <linux/types.h>

struct btf;

struct typed_value {
	const struct btf *btf;
	__u32 type;
	void *bytes;
};

/*
 * Fields are matched by name, at any depth, and so are an enum's values. Numbers and arrays may
 * have changed their size. What has no counterpart is left as it is in the target.
 */
void convert_value(struct typed_value to, struct typed_value from);
