// SPDX-License-Identifier: MIT
#include "lib/base/sized.h"

#include "common/error.h"

#define LARGEST_OPTS 4096

int sized_check(const void *tagged, size_t known, const char *name)
{
	const size_t *size = tagged;

	if (!size)
		return fail(EINVAL, "the struct %s is NULL", name);
	if (*size < known || *size > LARGEST_OPTS)
		return fail(EINVAL, "sz is %zu; set it to sizeof(struct %s)", *size, name);
	return 0;
}

int sized_check_opts(const void *tagged, size_t known, const char *name)
{
	int err = sized_check(tagged, known, name);

	if (err)
		return err;
	for (size_t i = known; i < *(const size_t *)tagged; i++)
		if (((const char *)tagged)[i])
			return fail(EINVAL, "opts sets a field that this libweir is too old for");
	return 0;
}
