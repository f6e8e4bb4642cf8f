// SPDX-License-Identifier: MIT
#include "lib/base/types.h"

const struct type types[TYPE_COUNT] = {
	[WEIR_I8] = { "int8", 1, true, 0 },	 [WEIR_U8] = { "uint8", 1, false, 0 },
	[WEIR_I16] = { "int16", 2, true, 0 },	 [WEIR_U16] = { "uint16", 2, false, 0 },
	[WEIR_I32] = { "int32", 4, true, 0 },	 [WEIR_U32] = { "uint32", 4, false, 0 },
	[WEIR_I64] = { "int64", 8, true, 0 },	 [WEIR_U64] = { "uint64", 8, false, 0 },
	[WEIR_F16] = { "float16", 2, true, 10 }, [WEIR_BF16] = { "bfloat16", 2, true, 7 },
	[WEIR_F32] = { "float32", 4, true, 23 }, [WEIR_F64] = { "float64", 8, true, 52 },
};

const char *const op_names[OP_COUNT] = {
	[WEIR_SUM] = "sum",   [WEIR_AVG] = "avg", [WEIR_MIN] = "min",	[WEIR_MAX] = "max",
	[WEIR_BAND] = "band", [WEIR_BOR] = "bor", [WEIR_BXOR] = "bxor",
};

const char *const precision_names[PRECISION_COUNT] = {
	[WEIR_PRECISION_DEFAULT] = "default", [WEIR_PRECISION_BLOCK] = "block",
	[WEIR_PRECISION_ELEMENT] = "element", [WEIR_PRECISION_HALF] = "half",
	[WEIR_PRECISION_LEVEL] = "level",
};
