// SPDX-License-Identifier: MIT
#include "cli/base/version.h"

#include "cli/base/result.h"
#include "layout.h"
#include "release.h"
#include "rpc_wire.h"

const char *release_text(void)
{
	return *WEIR_COMMIT ? WEIR_VERSION " (" WEIR_COMMIT ")" : WEIR_VERSION;
}

void describe_version(json_object *result)
{
	put_text(result, "version", WEIR_VERSION);
	put_text(result, "commit", *WEIR_COMMIT ? WEIR_COMMIT : NULL);
	put_number(result, "wire_format", WEIR_WIRE_VERSION);
	put_number(result, "state_layout", WEIR_LAYOUT_VERSION);
	put_number(result, "rpc_header", WEIR_RPC_MAGIC & 0xf);
	put_number(result, "configuration", CONFIG_VERSION);
	put_number(result, "library_abi", WEIR_ABI);
}
