/* SPDX-License-Identifier: MIT */
/* A communicator's options, with the environment and the defaults filled in. */
#ifndef WEIR_LIB_OPTIONS_H
#define WEIR_LIB_OPTIONS_H

#include <weir/weir.h>

#include "common/address.h"
#include "common/auth.h"

struct options {
	struct weir_endpoint box;
	char job[WEIR_NAME_LEN];
	struct key key;
	uint64_t subset; /* 0: the whole job */
	unsigned int rank, size;
	enum weir_precision precision;
	unsigned int timeout_ms, join_timeout_ms;
};

/* given may be NULL. */
int options_resolve(struct options *options, const struct weir_comm_opts *given);

#endif
