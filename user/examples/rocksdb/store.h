/* SPDX-License-Identifier: MIT */
/* A RocksDB database of numbered keys, and the two requests that read it. */
#pragma once

#include <rocksdb/c.h>
#include <stdatomic.h>
#include <weir/rpc.h>

#define TYPE_GET  1
#define TYPE_SCAN 2

/* A reply's first byte. */
enum status {
	STATUS_OK,
	STATUS_NOT_FOUND,
	STATUS_BAD_TYPE,
	STATUS_FAILED
};

struct store {
	unsigned int keys;
	unsigned int scan_keys; /* 0: store_open() times some scans, and chooses */
	const char *path;	/* NULL: store_open() makes a temporary folder */

	char *temporary;
	rocksdb_options_t *options;
	rocksdb_readoptions_t *reading;
	rocksdb_t *db;
	atomic_uint turn; /* of the keys that the server chooses */
};

/* Opens and fills the database, or exits. */
void store_open(struct store *store);
void store_close(struct store *store);

/* Its context is the store. */
weir_rpc_handler store_handle;
