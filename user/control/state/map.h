/* SPDX-License-Identifier: MIT */
/* Access to BPF maps, with errors that name the map. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <stddef.h>

int map_describe(int map, struct bpf_map_info *info);

/* Fails with -ENOENT if there is no such key. */
int map_lookup(int map, const void *key, void *value);
int map_update(int map, const void *key, const void *value);
/* A key that is absent is no failure. */
int map_delete(int map, const void *key);

/* The same three, for a map whose key is a __u32. */
int map_get(int map, __u32 index, void *value);
int map_set(int map, __u32 index, const void *value);
int map_unset(int map, __u32 index);
/* These take the spin lock that the value contains. */
int map_get_locked(int map, __u32 index, void *value);
int map_set_locked(int map, __u32 index, const void *value);
/* Reads count values of an array, from first on. */
int map_get_range(int map, __u32 first, __u32 count, void *values);
/* Writes count values in one system call, so that a kill cannot leave only some written. */
int map_set_many(int map, const __u32 *indexes, const void *values, __u32 count);

/* Maps the first size bytes of a mappable array, for munmap(). Returns NULL on failure. */
void *map_memory(int map, size_t size);

/* Lists up to max keys, and returns how many there are. */
int map_keys(int map, void *keys, size_t key_size, size_t max);

#define MAP_MAX_INDEXES 1024

/* Some keys of a map whose key is a __u32, such as the indexes of interfaces. */
struct index_set {
	__u32 count;
	__u32 at[MAP_MAX_INDEXES];
};

bool index_set_has(const struct index_set *set, __u32 index);
/* Lists up to MAP_MAX_INDEXES keys of such a map in at, in rising order, and returns how many. */
__u32 map_indexes(int map, __u32 *at);

/* Visits those keys. They are listed beforehand, so the body may change the map. */
#define for_each_key(key, map)                                                            \
	for (__u32 key##_all[MAP_MAX_INDEXES], key##_count = map_indexes(map, key##_all), \
					       key##_at = 0, (key);                       \
	     key##_at < key##_count && ((key) = key##_all[key##_at], true); key##_at++)

/* For per-CPU values made of __u64 counters. */
int map_sum_cpus(int map, __u32 index, void *total, size_t size);
int map_zero_cpus(int map, __u32 index, size_t size);

/* Returns a descriptor for the map of that name among those that a program uses. */
int map_open_of_program(__u32 prog_id, const char *name);
int map_create_array(const char *name, __u32 value_size, __u32 size);
/* Returns a new devmap whose entries can name a program. */
int map_create_devmap(enum bpf_map_type type, const char *name, __u32 size);
