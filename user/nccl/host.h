/* SPDX-License-Identifier: MIT */
/* What the plugin takes from the NCCL that has loaded it: a log, result codes and variables. */
#pragma once

#include "common/error.h"
#include "nccl/interface.h"

extern nccl_logger *_Atomic host_logger;

#define host_log(level, format, ...)                                                      \
	host_logger(level, NCCL_LOG_PARTS, __FILE_NAME__, __LINE__, "NET/Weir : " format, \
		    ##__VA_ARGS__)

/* Turns 0 or a negative errno into NCCL's code, and logs last_error() if it is a failure. */
enum nccl_result host_result(int err);

/* One of NCCL's numeric variables. As in NCCL, a bad one counts as unset, and a large one is cut.
 */
unsigned int host_number(const char *name, unsigned int usual, unsigned int most);

/* NCCL's regMr for any connection. The kernel copies from host memory as it is, so this only
 * checks. */
enum nccl_result host_register(void *connection, void *data, size_t size, int kind, void **region);
