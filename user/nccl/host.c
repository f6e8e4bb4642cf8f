// SPDX-License-Identifier: MIT
#include "nccl/host.h"

#include "common/number.h"
#include "common/util.h"
#include "common/variable.h"

nccl_logger *_Atomic host_logger;

enum nccl_result host_result(int err)
{
	if (!err)
		return NCCL_SUCCESS;
	host_log(NCCL_WARNING, "%s", last_error());
	switch (-err) {
	case EINVAL:
		return NCCL_INVALID_USAGE;
	case ECANCELED:
	case ECONNREFUSED:
	case ECONNRESET:
	case EHOSTUNREACH:
	case EPIPE:
	case ETIMEDOUT:
		return NCCL_REMOTE_ERROR;
	default:
		return NCCL_SYSTEM_ERROR;
	}
}

unsigned int host_number(const char *name, unsigned int usual, unsigned int most)
{
	uint64_t number;

	return parse_number(variable_text(name) ?: "", 0, UINT64_MAX, &number) ? MIN(number, most) :
										 usual;
}

enum nccl_result host_register(void *connection, void *data, size_t size, int kind, void **region)
{
	(void)data, (void)size;
	if (kind != NCCL_HOST_MEMORY)
		return host_result(fail(EINVAL, "only host memory can be registered"));
	/* NCCL deregisters a CollNet's memory only if this is not NULL, and calls.h needs it to. */
	*region = connection;
	return NCCL_SUCCESS;
}
