// SPDX-License-Identifier: MIT
#include "control/state/names.h"

#include <ctype.h>

#include "common/error.h"

int name_copy(char *field, size_t size, const char *name, const char *noun)
{
	size_t length = 0;

	while (isalnum((unsigned char)name[length]) ||
	       (length && name[length] && strchr("._-", name[length])))
		length++;
	if (!length || name[length] || length >= size)
		return fail(
			EINVAL,
			"'%s' cannot name a %s: use up to %zu letters, digits, '.', '_' and '-', starting with a letter or a digit",
			name, noun, size - 1);
	memset(field, 0, size);
	memcpy(field, name, length);
	return 0;
}
