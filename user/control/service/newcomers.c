// SPDX-License-Identifier: MIT
#include "control/service/newcomers.h"

#include "common/address.h"
#include "control/state/map.h"

static void mark(struct weir_queue *queue, const struct service *service,
		 const struct weir_queue *pinned)
{
	queue->stale = queue->first = false;
	for_each_queue(i, service) {
		const struct weir_queue *other = &service->queues[i];
		bool known = pinned[i].state != WEIR_QUEUE_UNUSED;
		/* 'weir apply' drains a server that it removes, and may give its number to another.
		 */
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

int newcomers_mark(struct service *service)
{
	struct weir_queue pinned[WEIR_MAX_QUEUES];
	int err = map_get_range(service->state->queues, 0, WEIR_MAX_QUEUES, pinned);

	if (err)
		return err;
	for_each_queue(i, service) {
		if (!has_replicas(&service->config))
			service->queues[i].stale = service->queues[i].first = false;
		else if (pinned[i].state == WEIR_QUEUE_UNUSED)
			mark(&service->queues[i], service, pinned);
	}
	return 0;
}
