// SPDX-License-Identifier: MIT
#include "control/migrate/stored.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>

#include "control/datapath/programs.h"
#include "control/migrate/convert.h"
#include "weir.skel.h"

#define STORED(name, since)                                        \
	{                                                          \
		"weir_" #name, offsetof(struct state, name), since \
	}

/* The maps that hold what an operator has set up. All others can start empty. */
static const struct stored_map {
	const char *name;
	size_t field;
	unsigned int since; /* the first layout that has it */
} stored_maps[] = {
	STORED(config, 1), STORED(ports, 1),	STORED(tenants, 1),  STORED(tenant_key, 1),
	STORED(jobs, 1),   STORED(job_keys, 1), STORED(services, 1), STORED(plans, 1),
	STORED(queues, 1), STORED(locals, 1),	STORED(reserved, 2),
};

/* A map, with room for one of its entries. */
struct map_entry {
	int fd;
	struct typed_value key, value;
	size_t key_size, value_size;
};

static bool is_zero(const char *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

static int copy_entry(const struct map_entry *to, const struct map_entry *from, bool is_array)
{
	int err = map_lookup(from->fd, from->key.bytes, from->value.bytes);

	if (err || (is_array && is_zero(from->value.bytes, from->value_size)))
		return err;
	memset(to->key.bytes, 0, to->key_size);
	memset(to->value.bytes, 0, to->value_size);
	convert_value(to->key, from->key);
	convert_value(to->value, from->value);
	return map_update(to->fd, to->key.bytes, to->value.bytes);
}

static int copy_entries(struct map_entry *to, struct map_entry *from, bool is_array)
{
	void *room = malloc(to->key_size + to->value_size + from->key_size + from->value_size);
	int err = 0, end;

	if (!room)
		return fail(ENOMEM, "out of memory");
	to->key.bytes = room;
	to->value.bytes = to->key.bytes + to->key_size;
	from->key.bytes = to->value.bytes + to->value_size;
	from->value.bytes = from->key.bytes + from->key_size;
	for (const void *last = NULL;
	     !err && !(end = bpf_map_get_next_key(from->fd, last, from->key.bytes));
	     last = from->key.bytes)
		err = copy_entry(to, from, is_array);
	if (!err && end != -ENOENT)
		err = fail(-end, "cannot list a map's keys: %s", strerror(-end));
	free(room);
	return err;
}

/* Returns a descriptor for an unpinned copy of the map, in the form that today and btf describe. */
static int copy_map(int pinned, const struct bpf_map *today, const struct btf *btf)
{
	struct map_entry to = { .key = { btf, bpf_map__btf_key_type_id(today) },
				.value = { btf, bpf_map__btf_value_type_id(today) },
				.key_size = bpf_map__key_size(today),
				.value_size = bpf_map__value_size(today) };
	scoped_fd copy = bpf_map_create(bpf_map__type(today), bpf_map__name(today), to.key_size,
					to.value_size, bpf_map__max_entries(today), NULL);
	struct bpf_map_info info;
	struct btf *its_btf;
	struct map_entry from;
	int err;

	if (copy < 0)
		return fail_errno("cannot make a copy of the map %s", bpf_map__name(today));
	err = map_describe(pinned, &info);
	if (err)
		return err;
	its_btf = btf__load_from_kernel_by_id(info.btf_id);
	if (!its_btf)
		return fail(EIO, "cannot read the types of the map %s: %s", info.name,
			    strerror(errno));
	to.fd = copy;
	from = (struct map_entry){ .fd = pinned,
				   .key = { its_btf, info.btf_key_type_id },
				   .value = { its_btf, info.btf_value_type_id },
				   .key_size = info.key_size,
				   .value_size = info.value_size };
	err = copy_entries(&to, &from, info.type == BPF_MAP_TYPE_ARRAY);
	btf__free(its_btf);
	return err ?: take_fd(&copy);
}

static int open_copy(struct state *state, const struct stored_map *map,
		     const struct bpf_object *today)
{
	scoped_fd pinned = state_open_pin(state, "maps", map->name);
	int *field = (void *)state + map->field;
	int copy = pinned < 0 ? pinned :
				copy_map(pinned, bpf_object__find_map_by_name(today, map->name),
					 bpf_object__btf(today));

	if (copy < 0)
		return copy;
	close_fd(field);
	*field = copy;
	return 0;
}

int stored_open(struct state *state)
{
	scoped_programs *today = programs_open(NULL, PROGRAMS_NONE);
	int err = today ? 0 : -EIO, lost = 0;

	for (size_t i = 0; i < ARRAY_SIZE(stored_maps) && !err; i++) {
		if (stored_maps[i].since > state->settings.layout_version)
			continue;
		err = open_copy(state, &stored_maps[i], today->obj);
		if (err == -ENOENT) {
			lost = err;
			err = 0;
		}
	}
	return err ?: map_get(state->config, 0, &state->settings) ?: lost;
}
