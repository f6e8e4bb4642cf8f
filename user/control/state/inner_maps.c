// SPDX-License-Identifier: MIT
#include "control/state/inner_maps.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <dirent.h>

#include "common/number.h"

#define FOLDER "inner"

struct pin_name {
	char text[BPF_OBJ_NAME_LEN + sizeof("_4294967295")];
};

static struct pin_name pin_name(const char *name, __u32 index)
{
	struct pin_name pin;

	snprintf(pin.text, sizeof(pin.text), "%.*s_%u", BPF_OBJ_NAME_LEN - 1, name, index);
	return pin;
}

int inner_unpin(const struct state *state, const char *name, __u32 index)
{
	struct pin_path path = state_path(state, FOLDER, pin_name(name, index).text);

	return unlink(path.text) && errno != ENOENT ? fail_errno("cannot remove %s", path.text) : 0;
}

int inner_pin(const struct state *state, const char *name, __u32 index, int map)
{
	return inner_unpin(state, name, index) ?:
		       state_pin(state, FOLDER, pin_name(name, index).text, map);
}

int inner_open_pin(const struct state *state, const char *name, __u32 index)
{
	return state_open_pin(state, FOLDER, pin_name(name, index).text);
}

static struct btf *read_btf(int fd)
{
	struct bpf_btf_info info = { 0 };
	__u32 length = sizeof(info);
	void *bytes = bpf_obj_get_info_by_fd(fd, &info, &length) ? NULL : malloc(info.btf_size);
	struct btf *btf = NULL;

	info = (struct bpf_btf_info){ .btf = (uintptr_t)bytes, .btf_size = info.btf_size };
	if (bytes && !bpf_obj_get_info_by_fd(fd, &info, &length))
		btf = btf__new(bytes, info.btf_size);
	free(bytes);
	return btf;
}

int inner_create(const struct state *state, const struct inner_spec *spec)
{
	LIBBPF_OPTS(bpf_map_create_opts, opts, .map_flags = spec->flags);
	struct btf *btf = read_btf(state->btf);
	int key = btf ? btf__find_by_name(btf, spec->key.name) : -1;
	int value = btf ? btf__find_by_name(btf, spec->value.name) : -1, fd;

	btf__free(btf);
	if (key > 0 && value > 0) {
		opts.btf_fd = state->btf;
		opts.btf_key_type_id = key;
		opts.btf_value_type_id = value;
	}
	fd = bpf_map_create(spec->type, spec->name, spec->key.size, spec->value.size, spec->entries,
			    &opts);
	return fd >= 0 ? fd : fail_errno("cannot make the map %s", spec->name);
}

int inner_open(const struct state *state, int outer, __u32 index)
{
	struct bpf_map_info info;

	return map_describe(outer, &info) ?: inner_open_pin(state, info.name, index);
}

int inner_put(const struct state *state, int outer, __u32 index, int map)
{
	struct bpf_map_info info;
	int err = map_describe(outer, &info);

	err = err ?: inner_pin(state, info.name, index, map);
	return err ?: map_set(outer, index, &map);
}

int inner_put_devmap(const struct state *state, int outer, __u32 index, enum bpf_map_type type,
		     const char *name, __u32 size)
{
	scoped_fd devmap = map_create_devmap(type, name, size);

	return devmap < 0 ? devmap : inner_put(state, outer, index, devmap);
}

int inner_remove(const struct state *state, int outer, __u32 index)
{
	struct bpf_map_info info;
	int err = map_describe(outer, &info);

	err = err ?: map_unset(outer, index);
	return err ?: inner_unpin(state, info.name, index);
}

int inner_list(const struct state *state, int outer, __u32 *indexes, int max)
{
	const struct dirent *entry;
	struct bpf_map_info info;
	int err = map_describe(outer, &info), count = 0;
	DIR *folder = err ? NULL : opendir(state_path(state, FOLDER, NULL).text);
	size_t length = strlen(info.name);
	uint64_t index;

	if (!folder)
		return err ?: fail_errno("cannot open %s/" FOLDER, state->dir);
	while (count < max && (entry = readdir(folder)))
		if (!strncmp(entry->d_name, info.name, length) && entry->d_name[length] == '_' &&
		    parse_number(entry->d_name + length + 1, 0, UINT32_MAX, &index))
			indexes[count++] = index;
	closedir(folder);
	return count;
}
