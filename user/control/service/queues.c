// SPDX-License-Identifier: MIT
#include "control/service/queues.h"

#include <sodium.h>
#include <sys/mman.h>

#include "common/auth.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"

static int create_table(const struct state *state, __u32 pages)
{
	const struct inner_spec spec = {
		.type = BPF_MAP_TYPE_ARRAY,
		.name = "weir_table",
		.key = { "unsigned int", sizeof(__u32) },
		.value = INNER_STRUCT(weir_request_table),
		.entries = pages,
		.flags = BPF_F_INNER_MAP,
	};

	return inner_create(state, &spec);
}

static struct weir_queue_key key_of(const struct weir_queue *queue)
{
	return (struct weir_queue_key){ queue->path.peer, queue->service };
}

int queue_save(const struct service *service, unsigned int index)
{
	return map_set(service->state->queues, index, &service->queues[index]);
}

int queues_save(const struct service *service, const bool *chosen)
{
	struct weir_queue queues[WEIR_MAX_QUEUES];
	__u32 indexes[WEIR_MAX_QUEUES], count = 0;

	for (__u32 i = 0; i < WEIR_MAX_QUEUES; i++) {
		if (!chosen[i])
			continue;
		indexes[count] = i;
		queues[count++] = service->queues[i];
	}
	return map_set_many(service->state->queues, indexes, queues, count);
}

static int clear_outlook(const struct service *service, unsigned int index)
{
	struct weir_board *board = map_memory(service->state->board, sizeof(*board));

	if (!board)
		return -ENOMEM;
	board->queues[index] = (struct weir_outlook){ .may_recurse = service->config.protocol ==
								     WEIR_PROTOCOL_DNS };
	munmap(board, sizeof(*board));
	return 0;
}

int queue_prepare(struct service *service, unsigned int index, const struct weir_queue *queue)
{
	const struct state *state = service->state;
	const struct weir_queue_key key = key_of(queue);
	struct weir_load load = { .pages = weir_table_pages(&service->config) };
	scoped_fd table = create_table(state, load.pages);
	int err = table < 0 ? table : auth_init();

	if (err)
		return err;
	/* So that late replies to an earlier queue at this address match nothing. */
	load.next_ticket = randombytes_random();
	service->queues[index] = *queue;
	service->plan.queue_group[index] = WEIR_DEFAULT_GROUP;
	err = inner_put(state, state->requests, index, table);
	err = err ?: map_set_locked(state->loads, index, &load);
	err = err ?: map_set(state->served, index, &(struct weir_served){ 0 });
	err = err ?: clear_outlook(service, index);
	return err || weir_is_local(queue->kind) ? err : map_update(state->queue_ids, &key, &index);
}

static void mark_new_queue(struct weir_queue *queue, const struct service *service,
			   const struct weir_queue *pinned)
{
	queue->stale = queue->first = false;
	for_each_queue(i, service) {
		const struct weir_queue *other = &service->queues[i];
		bool known = pinned[i].state != WEIR_QUEUE_UNUSED;
		/* 'weir apply' drains a server that it removes, and may reuse its number. */
		bool sibling = other->server == queue->server &&
			       addr_equal(&other->path.peer.addr, &queue->path.peer.addr) &&
			       (!known || other->state == WEIR_QUEUE_ACTIVE);

		if (sibling && known) {
			queue->stale = other->stale;
			queue->first = other->first;
			return;
		}
		queue->stale |= !sibling;
	}
}

int queues_mark_stale(struct service *service)
{
	struct weir_queue pinned[WEIR_MAX_QUEUES];
	int err = map_get_range(service->state->queues, 0, WEIR_MAX_QUEUES, pinned);

	if (err)
		return err;
	for_each_queue(i, service) {
		if (!has_replicas(&service->config))
			service->queues[i].stale = service->queues[i].first = false;
		else if (pinned[i].state == WEIR_QUEUE_UNUSED)
			mark_new_queue(&service->queues[i], service, pinned);
	}
	return 0;
}

static int forget_keys(const struct state *state, const bool *gone)
{
	struct weir_queue_key keys[WEIR_MAX_QUEUES];
	int count = map_keys(state->queue_ids, keys, sizeof(*keys), WEIR_MAX_QUEUES), err = 0;
	__u32 index;

	for (int i = 0; i < count && !err; i++)
		if (!map_lookup(state->queue_ids, &keys[i], &index) &&
		    gone[index % WEIR_MAX_QUEUES])
			err = map_delete(state->queue_ids, &keys[i]);
	return err;
}

/* The table is removed last, since queues_sweep() takes it for the sign that something is left. */
static int destroy(const struct state *state, const bool *gone)
{
	struct service unused = { .state = state };
	int err = queues_save(&unused, gone) ?: forget_keys(state, gone);

	for (__u32 i = 0; i < WEIR_MAX_QUEUES && !err; i++)
		if (gone[i])
			err = map_unset(state->sockets, i) ?:
							     inner_remove(state, state->requests, i);
	return err;
}

int queues_destroy(struct service *service, const bool *chosen)
{
	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++)
		if (chosen[i])
			service->queues[i] = (struct weir_queue){ 0 };
	return destroy(service->state, chosen);
}

/* Removes the inner maps of the services that are gone. */
static int sweep_services(const struct state *state, int outer, const struct weir_service *configs)
{
	__u32 indexes[WEIR_MAX_SERVICES];
	int count = inner_list(state, outer, indexes, WEIR_MAX_SERVICES);
	int err = MIN(count, 0);

	for (int i = 0; i < count && !err; i++)
		if (!configs[indexes[i] % WEIR_MAX_SERVICES].protocol)
			err = inner_remove(state, outer, indexes[i]);
	return err;
}

int queues_sweep(const struct state *state)
{
	struct weir_service configs[WEIR_MAX_SERVICES];
	struct weir_queue queues[WEIR_MAX_QUEUES];
	bool gone[WEIR_MAX_QUEUES] = { false };
	__u32 indexes[WEIR_MAX_QUEUES];
	int count = inner_list(state, state->requests, indexes, WEIR_MAX_QUEUES);
	int err = count < 0 ? count : services_read(state, configs);

	err = err ?: map_get_range(state->queues, 0, WEIR_MAX_QUEUES, queues);
	for (int i = 0; i < count && !err; i++) {
		__u32 index = indexes[i] % WEIR_MAX_QUEUES;

		gone[index] = queues[index].state == WEIR_QUEUE_UNUSED ||
			      !configs[queues[index].service].protocol;
	}
	err = err ?: destroy(state, gone);
	err = err ?: sweep_services(state, state->placements, configs);
	return err ?: sweep_services(state, state->clients, configs);
}

int queue_outstanding(const struct state *state, unsigned int index)
{
	scoped_fd map = inner_open(state, state->requests, index);
	struct weir_request_table *table = malloc(sizeof(*table));
	int err = map < 0 ? map : table ? 0 : fail(ENOMEM, "out of memory");
	uint64_t now = now_ns();
	int count = 0;

	for (__u32 page = 0; !err && !map_lookup(map, &page, table); page++)
		for (size_t i = 0; i < WEIR_TABLE_SIZE; i++)
			count += table->requests[i].state == WEIR_REQUEST_WAITING &&
				 table->requests[i].keep_until_ns > now;
	free(table);
	return err ?: count;
}

__u64 served_total(const struct weir_served *served)
{
	__u64 total = 0;

	for (size_t type = 0; type < WEIR_MAX_TYPES; type++)
		total += served->requests[type];
	return total;
}
