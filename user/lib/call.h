/* SPDX-License-Identifier: MIT */
/* A call's arguments: checking them, and comparing them between ranks. */
#ifndef WEIR_LIB_CALL_H
#define WEIR_LIB_CALL_H

#include <weir/weir.h>

#include "wire.h"

#define VALUE_BYTES 4

struct call {
	const void *in;
	void *out;
	size_t count;
	enum weir_type type;
	enum weir_op op;
};

int call_check(const struct call *call);
struct weir_call call_describe(const struct call *call);
/* Fails with a sentence that says how two ranks' calls differ. */
int call_explain_conflict(const struct weir_call calls[2]);

/* NULL for a value that is none. */
const char *call_type_name(unsigned int type);
const char *call_op_name(unsigned int op);

#endif
