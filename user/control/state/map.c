// SPDX-License-Identifier: MIT
#include "control/state/map.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>

#include "common/error.h"
#include "common/util.h"

#define MAX_PROGRAM_MAPS 64

int map_describe(int map, struct bpf_map_info *info)
{
	__u32 length = sizeof(*info);

	memset(info, 0, sizeof(*info));
	return bpf_obj_get_info_by_fd(map, info, &length) ? fail_errno("cannot inspect a map") : 0;
}

/* Passes on libbpf's result, with a sentence if it is a failure. */
static int checked(int result, int map, const char *action)
{
	struct bpf_map_info info;

	if (result >= 0)
		return 0;
	map_describe(map, &info);
	return fail(-result, "cannot %s the map %s: %s", action, info.name,
		    result == -E2BIG ? "it is full" : strerror(-result));
}

int map_lookup(int map, const void *key, void *value)
{
	return checked(bpf_map_lookup_elem(map, key, value), map, "read");
}

int map_update(int map, const void *key, const void *value)
{
	return checked(bpf_map_update_elem(map, key, value, BPF_ANY), map, "write");
}

int map_delete(int map, const void *key)
{
	int result = bpf_map_delete_elem(map, key);

	return result == -ENOENT ? 0 : checked(result, map, "delete from");
}

int map_get(int map, __u32 index, void *value)
{
	return map_lookup(map, &index, value);
}

int map_set(int map, __u32 index, const void *value)
{
	return map_update(map, &index, value);
}

int map_unset(int map, __u32 index)
{
	return map_delete(map, &index);
}

int map_get_locked(int map, __u32 index, void *value)
{
	return checked(bpf_map_lookup_elem_flags(map, &index, value, BPF_F_LOCK), map, "read");
}

int map_set_locked(int map, __u32 index, const void *value)
{
	return checked(bpf_map_update_elem(map, &index, value, BPF_F_LOCK), map, "write");
}

int map_get_range(int map, __u32 first, __u32 count, void *values)
{
	__u32 before = first - 1, last, *keys = calloc(count, sizeof(*keys));
	int result;

	if (!keys)
		return fail(ENOMEM, "out of memory");
	result = bpf_map_lookup_batch(map, first ? &before : NULL, &last, keys, values, &count,
				      NULL);
	free(keys);
	/* A batch that reaches the end of the map reports -ENOENT, but has read the values. */
	return result == -ENOENT ? 0 : checked(result, map, "read");
}

int map_set_many(int map, const __u32 *indexes, const void *values, __u32 count)
{
	return checked(bpf_map_update_batch(map, indexes, values, &count, NULL), map, "write");
}

void *map_memory(int map, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);

	if (memory != MAP_FAILED)
		return memory;
	checked(-errno, map, "map");
	return NULL;
}

int map_keys(int map, void *keys, size_t key_size, size_t max)
{
	size_t count = 0;

	while (count < max &&
	       !bpf_map_get_next_key(map, count ? keys + (count - 1) * key_size : NULL,
				     keys + count * key_size))
		count++;
	return (int)count;
}

static int compare_indexes(const void *a, const void *b)
{
	return (*(const __u32 *)a > *(const __u32 *)b) - (*(const __u32 *)a < *(const __u32 *)b);
}

bool index_set_has(const struct index_set *set, __u32 index)
{
	for (__u32 i = 0; i < set->count; i++)
		if (set->at[i] == index)
			return true;
	return false;
}

__u32 map_indexes(int map, __u32 *at)
{
	int count = map_keys(map, at, sizeof(*at), MAP_MAX_INDEXES);

	qsort(at, count, sizeof(*at), compare_indexes);
	return count;
}

/* Returns a zeroed value for each possible CPU. On failure it records a sentence. */
static __u64 *alloc_cpus(size_t size)
{
	int cpus = libbpf_num_possible_cpus();
	__u64 *values = cpus > 0 ? calloc(cpus, size) : NULL;

	if (!values)
		set_error("cannot count the CPUs, or out of memory");
	return values;
}

int map_sum_cpus(int map, __u32 index, void *total, size_t size)
{
	size_t words = size / sizeof(__u64);
	__u64 *values = alloc_cpus(size);
	int err;

	if (!values)
		return -ENOMEM;
	err = map_get(map, index, values);
	for (size_t i = words, end = libbpf_num_possible_cpus() * words; i < end; i++)
		values[i % words] += values[i];
	memcpy(total, values, size);
	free(values);
	return err;
}

int map_zero_cpus(int map, __u32 index, size_t size)
{
	__u64 *values = alloc_cpus(size);
	int err = values ? map_set(map, index, values) : -ENOMEM;

	free(values);
	return err;
}

int map_open_of_program(__u32 prog_id, const char *name)
{
	__u32 ids[MAX_PROGRAM_MAPS], length = sizeof(struct bpf_prog_info);
	struct bpf_prog_info about = { .nr_map_ids = MAX_PROGRAM_MAPS, .map_ids = (uintptr_t)ids };
	scoped_fd program = bpf_prog_get_fd_by_id(prog_id);

	if (program < 0 || bpf_obj_get_info_by_fd(program, &about, &length))
		return fail_errno("cannot inspect the program %u", prog_id);
	for (__u32 i = 0; i < MIN(about.nr_map_ids, MAX_PROGRAM_MAPS); i++) {
		scoped_fd map = bpf_map_get_fd_by_id(ids[i]);
		struct bpf_map_info info;

		if (map >= 0 && !map_describe(map, &info) && !strcmp(info.name, name))
			return take_fd(&map);
	}
	return fail(ENOENT, "the program %u has no map %s", prog_id, name);
}

int map_create_array(const char *name, __u32 value_size, __u32 size)
{
	int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, name, sizeof(__u32), value_size, size, NULL);

	return fd >= 0 ? fd : fail_errno("cannot make the map %s", name);
}

int map_create_devmap(enum bpf_map_type type, const char *name, __u32 size)
{
	int fd = bpf_map_create(type, name, sizeof(__u32), sizeof(struct bpf_devmap_val), size,
				NULL);

	return fd >= 0 ? fd : fail_errno("cannot make the map %s", name);
}
