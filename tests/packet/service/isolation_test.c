// SPDX-License-Identifier: MIT
/* Whatever one service's clients and servers send, another's state stays as it was. */
#include "control/service/queues.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"
#include "rpc_wire.h"
#include "support/test_service.h"

#define FLOODED_QUEUES 18
#define VICTIM_QUEUE   FLOODED_QUEUES
#define GARBAGE	       2000

_Static_assert(FLOODED_QUEUES *WEIR_TABLE_SIZE > WEIR_MAX_REQUEST_IDS, "enough to push out all");

struct belongings {
	struct weir_request_table table;
	struct weir_load load;
	struct weir_served served;
	struct weir_outlook outlook;
	struct weir_service_totals totals;
	struct weir_placement placement;
};

static struct test_service victim;

static struct weir_rpc_hdr first_part(__u32 id)
{
	return (struct weir_rpc_hdr){ WEIR_RPC_MAGIC, 1, .id = htobe32(id), .parts = 2 };
}

static struct weir_path victims_client(const struct test_service *shop)
{
	struct weir_path client = test_service_client(shop, 1);

	client.local.port++;
	return client;
}

/* The victim's one queue is a socket that the flooded service has too. */
static void open_both(struct test_service *shop)
{
	struct weir_service config =
		raw_service((struct weir_field){ offsetof(struct weir_rpc_hdr, type), 1 },
			    (struct weir_field){ offsetof(struct weir_rpc_hdr, id), 4 });
	struct weir_queue queue;

	config.protocol = WEIR_PROTOCOL_WEIR;
	config.policy = WEIR_POLICY_PALLAS;
	test_service_open(shop, config, AF_INET, FLOODED_QUEUES);
	victim = (struct test_service){ .box = shop->box, .family = AF_INET };
	config.name[0]++;
	config.listen = victims_client(shop).local;
	assert_ok(service_add(&victim.service, &shop->box->state, &config));
	queue = shop->service.queues[0];
	queue.service = victim.service.index;
	assert_ok(queue_create(&victim.service, VICTIM_QUEUE, &queue));
	assert_ok(service_publish(&victim.service));
}

static void read_belongings(const struct weir_placement_key *key, struct belongings *all)
{
	const struct state *state = &victim.box->state;
	scoped_fd placements = inner_open(state, state->placements, victim.service.index);
	static struct weir_board board;

	memcpy(&all->table, test_service_read_table(&victim, VICTIM_QUEUE), sizeof(all->table));
	all->load = test_service_load(&victim, VICTIM_QUEUE);
	all->served = test_service_served(&victim, VICTIM_QUEUE);
	assert_ok(map_get(state->board, 0, &board));
	all->outlook = board.queues[VICTIM_QUEUE];
	assert_ok(map_get(state->totals, victim.service.index, &all->totals));
	assert_ok(map_lookup(placements, key, &all->placement));
}

static int send_along(const struct test_service *shop, const struct weir_path *path,
		      struct weir_rpc_hdr hdr, struct frame_view *view)
{
	static struct test_frame frame;
	int verdict;

	frame_build(&frame, path, &hdr, sizeof(hdr), NULL);
	verdict = box_run(shop->box, &frame);
	if (view)
		expect(frame_view(&frame, view));
	return verdict;
}

static void flood(const struct test_service *shop)
{
	/* An emulated machine would take minutes, and time its requests out meanwhile. */
	const __u32 count = getenv("WEIR_GUEST") ? GARBAGE : FLOODED_QUEUES * WEIR_TABLE_SIZE + 999;
	const struct weir_path client = test_service_client(shop, 1);
	const struct weir_counters before = box_counters(shop->box);
	struct weir_counters after;

	for (__u32 id = 0; id < count; id++)
		send_along(shop, &client, first_part(id), NULL);
	after = box_counters(shop->box);
	assert_int_equal(after.packets.requests - before.packets.requests + after.drops.table_full -
				 before.drops.table_full,
			 count);
}

/* On the flooded service's ports, with every flag, under the ticket of the victim's request. */
static void reply_falsely(const struct test_service *shop, struct weir_rpc_hdr hdr)
{
	struct weir_path server = shop->service.queues[0].path;

	for (unsigned int i = 0; i < GARBAGE; i++) {
		server.local.port = WEIR_FIRST_TICKET_PORT + i % (1 << WEIR_TICKET_PORT_BITS);
		hdr.flags = i >> WEIR_TICKET_PORT_BITS;
		send_along(shop, &server, hdr, NULL);
	}
}

static void a_flood_changes_nothing_of_another_service(void **state)
{
	static struct belongings before, after;
	const struct test_service *shop = *state;
	struct weir_placement_key key = { .id = 7 };
	struct weir_path client, server;
	struct weir_rpc_hdr order;
	struct frame_view view;

	open_both(*state);
	begin_row("the victim's request");
	client = victims_client(shop);
	key.client = client.peer;
	expect(send_along(shop, &client, first_part(key.id), &view) == XDP_TX);
	memcpy(&order, view.payload, sizeof(order));
	server = victim.service.queues[VICTIM_QUEUE].path;
	server.local.port = view.path.local.port;
	read_belongings(&key, &before);

	begin_row("the flood");
	flood(shop);
	reply_falsely(shop, order);
	read_belongings(&key, &after);
	assert_memory_equal(&before, &after, sizeof(before));

	begin_row("the victim's reply");
	order.flags = WEIR_RPC_REPLY;
	expect(send_along(shop, &server, order, &view) == XDP_TX);
	memcpy(&order, view.payload, sizeof(order));
	expect(endpoint_equal(&view.path.local, &client.local) && be32toh(order.id) == key.id);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flood_changes_nothing_of_another_service),
	};

	return cmocka_run_group_tests(tests, test_service_setup, test_service_teardown);
}
