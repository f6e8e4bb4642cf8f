// SPDX-License-Identifier: MIT
#include "lib/launch.h"

#include <sodium.h>
#include <string.h>

#include "common/variable.h"

uint64_t launch_identify(const char *given)
{
	const char *name = given && *given ? given : variable_text("WEIR_LAUNCH");
	uint64_t hash[2];

	if (!name)
		return 0;
	crypto_generichash((void *)hash, sizeof(hash), (const void *)name, strlen(name), NULL, 0);
	return hash[0] ?: 1;
}
