/* SPDX-License-Identifier: MIT */
/* Allreduce of a table in which each rank has only some rows: see docs/training/sparse.md. */
#ifndef WEIR_ROWS_H
#define WEIR_ROWS_H

#include <weir/weir.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Some rows of a table, whose other rows are zero. */
struct weir_rows {
	size_t sz;	     /* sizeof(struct weir_rows); later fields go at the end */
	uint64_t table_rows; /* this, width and type are the same on all ranks */
	size_t width;	     /* elements in a row */
	enum weir_type type;
	size_t count;	     /* of rows given, which may be 0 */
	const uint64_t *ids; /* each below table_rows, in any order, and none twice */
	const void *values;  /* count rows, in the order of ids */
};

/*
 * Makes *out the rows that any rank gave, by rising id. They have the bits that weir_allreduce()
 * would give for the whole table, but neither time nor memory depends on the table's size.
 *
 * It fails as the collectives in weir.h do, and *out is then NULL. It always waits for every rank.
 * It is made of several collectives, so no other thread may start one on comm until it returns.
 */
int weir_allreduce_rows(struct weir_comm *comm, const struct weir_rows *in, struct weir_rows **out,
			enum weir_op op);

/* Frees a result, with its ids and values. It may be NULL. */
void weir_rows_free(struct weir_rows *rows);

#ifdef __cplusplus
}
#endif

#endif
