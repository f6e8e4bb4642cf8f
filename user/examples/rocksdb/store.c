// SPDX-License-Identifier: MIT
#include "store.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define SCAN_NS	    650000
#define TRIAL_KEYS  2000
#define TRIALS	    21
#define CACHE_BYTES (256 << 20)
#define KEY_STRIDE  2654435761ULL /* a prime above any number of keys, so that all get a turn */

struct text {
	char bytes[32];
	size_t length;
};

static struct text numbered(const char *prefix, unsigned int number)
{
	struct text text;

	text.length = snprintf(text.bytes, sizeof(text.bytes), "%s%08u", prefix, number);
	return text;
}

static size_t put_status(uint8_t *reply, enum status status)
{
	*reply = status;
	return 1;
}

static size_t put_found(uint8_t *reply, size_t at, const char *data, size_t length)
{
	if (length > WEIR_RPC_MAX_BYTES - at)
		return put_status(reply, STATUS_FAILED);
	put_status(reply, STATUS_OK);
	memcpy(reply + at, data, length);
	return at + length;
}

static size_t get(struct store *store, const char *key, size_t key_length, uint8_t *reply)
{
	char *error = NULL;
	size_t length;
	char *value = rocksdb_get(store->db, store->reading, key, key_length, &length, &error);

	length = value ? put_found(reply, 1, value, length) :
			 put_status(reply, error ? STATUS_FAILED : STATUS_NOT_FOUND);
	rocksdb_free(value);
	rocksdb_free(error);
	return length;
}

/* It wraps around at the end, so that every scan costs the same. */
static size_t scan(struct store *store, const char *key, size_t key_length, uint8_t *reply)
{
	rocksdb_iterator_t *cursor = rocksdb_create_iterator(store->db, store->reading);
	uint32_t count = 0;
	size_t length;

	for (rocksdb_iter_seek(cursor, key, key_length);; rocksdb_iter_next(cursor)) {
		char *error = NULL;

		if (!rocksdb_iter_valid(cursor)) {
			rocksdb_iter_get_error(cursor, &error);
			if (!error)
				rocksdb_iter_seek_to_first(cursor);
			rocksdb_free(error);
		}
		if (!rocksdb_iter_valid(cursor)) {
			length = put_status(reply, STATUS_FAILED);
			break;
		}
		if (++count == store->scan_keys) {
			const char *value = rocksdb_iter_value(cursor, &length);

			count = htonl(count);
			memcpy(reply + 1, &count, sizeof(count));
			length = put_found(reply, 1 + sizeof(count), value, length);
			break;
		}
	}
	rocksdb_iter_destroy(cursor);
	return length;
}

size_t store_handle(void *context, const struct weir_rpc_request *request, void *reply)
{
	struct store *store = context;
	const char *key = request->data;
	size_t length = request->length;
	struct text chosen;

	if (request->type != TYPE_GET && request->type != TYPE_SCAN)
		return put_status(reply, STATUS_BAD_TYPE);
	if (!length) {
		chosen = numbered("key", store->turn++ * KEY_STRIDE % store->keys);
		key = chosen.bytes;
		length = chosen.length;
	}
	return (request->type == TYPE_GET ? get : scan)(store, key, length, reply);
}

/* The thread's own clock leaves out whatever else the core was doing. */
static uint64_t cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

static void warm_and_calibrate(struct store *store)
{
	static uint8_t reply[WEIR_RPC_MAX_BYTES];
	const struct weir_rpc_request request = { .type = TYPE_SCAN };
	unsigned int given = store->scan_keys;
	uint64_t times[TRIALS];

	store->scan_keys = store->keys;
	store_handle(store, &request, reply);
	store->scan_keys = given ?: TRIAL_KEYS;
	if (given)
		return;
	for (int i = 0; i < TRIALS; i++) {
		uint64_t start = cpu_ns();

		store_handle(store, &request, reply);
		times[i] = MAX(cpu_ns() - start, SCAN_NS / 1000);
	}
	qsort(times, TRIALS, sizeof(*times), compare_times);
	store->scan_keys = MAX((uint64_t)TRIAL_KEYS * SCAN_NS / times[TRIALS / 2], 1);
}

static void fill(struct store *store, char **error)
{
	rocksdb_writeoptions_t *writing = rocksdb_writeoptions_create();

	/* Compacting puts it all on disk, and leaves one sorted run for reads to search. */
	rocksdb_writeoptions_disable_WAL(writing, 1);
	for (unsigned int i = 0; i < store->keys && !*error; i++) {
		struct text key = numbered("key", i), value = numbered("value", i);

		rocksdb_put(store->db, writing, key.bytes, key.length, value.bytes, value.length,
			    error);
	}
	rocksdb_compact_range(store->db, NULL, 0, NULL, 0);
	rocksdb_writeoptions_destroy(writing);
}

static rocksdb_options_t *make_options(void)
{
	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
	rocksdb_cache_t *cache = rocksdb_cache_create_lru(CACHE_BYTES);
	rocksdb_options_t *options = rocksdb_options_create();

	rocksdb_options_set_create_if_missing(options, 1);
	rocksdb_block_based_options_set_block_cache(table, cache);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_cache_destroy(cache);
	return options;
}

void store_open(struct store *store)
{
	char *error = NULL;

	if (!store->path) {
		const char *folder = getenv("TMPDIR") ?: P_tmpdir;

		if (asprintf(&store->temporary, "%s/weir-rocksdb.XXXXXX", folder) < 0 ||
		    !mkdtemp(store->temporary))
			err(EXIT_FAILURE, "cannot make a folder in %s", folder);
		store->path = store->temporary;
	}
	store->options = make_options();
	store->reading = rocksdb_readoptions_create();
	store->db = rocksdb_open(store->options, store->path, &error);
	if (!error)
		fill(store, &error);
	if (error) {
		warnx("cannot fill the database %s: %s", store->path, error);
		rocksdb_free(error);
		store_close(store);
		exit(EXIT_FAILURE);
	}
	warm_and_calibrate(store);
}

void store_close(struct store *store)
{
	char *error = NULL;

	if (store->db)
		rocksdb_close(store->db);
	if (store->temporary)
		rocksdb_destroy_db(store->options, store->temporary, &error);
	if (error)
		warnx("cannot remove %s: %s", store->temporary, error);
	rocksdb_free(error);
	rocksdb_readoptions_destroy(store->reading);
	rocksdb_options_destroy(store->options);
	free(store->temporary);
}
