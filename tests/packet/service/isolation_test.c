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

struct victim_state {
	struct weir_request_table table;
	struct weir_load load;
	struct weir_served served;
	struct weir_outlook outlook;
	struct weir_service_totals totals;
	struct weir_placement id_entry;
};

static struct weir_rpc_hdr first_part(__u32 id)
{
	return (struct weir_rpc_hdr){ WEIR_RPC_MAGIC, 1, .id = htobe32(id), .parts = 2 };
}

/* The victim's one queue is a socket that the flooded service has too. */
static void open_both(void)
{
	struct weir_service config =
		raw_service((struct weir_field){ offsetof(struct weir_rpc_hdr, type), 1 },
			    (struct weir_field){ offsetof(struct weir_rpc_hdr, id), 4 });

	config.protocol = WEIR_PROTOCOL_WEIR;
	config.policy = WEIR_POLICY_PALLAS;
	test_service_open(config, AF_INET, FLOODED_QUEUES);
	test_service_add_second(config, VICTIM_QUEUE, 0);
}

static void read_victim(const struct weir_placement_key *key, struct victim_state *all)
{
	const struct state *state = &fixture.box->state;
	scoped_fd ids = inner_open(state, state->placements, fixture.second.index);
	static struct weir_board board;

	memcpy(&all->table, table_of(VICTIM_QUEUE), sizeof(all->table));
	all->load = load_of(VICTIM_QUEUE);
	all->served = served_by(VICTIM_QUEUE);
	assert_ok(map_get(state->board, 0, &board));
	all->outlook = board.queues[VICTIM_QUEUE];
	assert_ok(map_get(state->totals, fixture.second.index, &all->totals));
	assert_ok(map_lookup(ids, key, &all->id_entry));
}

static int send_along(const struct weir_path *path, struct weir_rpc_hdr hdr,
		      struct frame_view *view)
{
	static struct test_frame frame;
	int verdict;

	frame_build(&frame, path, &hdr, sizeof(hdr), NULL);
	verdict = box_run(fixture.box, &frame);
	if (view)
		expect(frame_view(&frame, view));
	return verdict;
}

static void flood(void)
{
	/* An emulated machine would take minutes, and time its requests out meanwhile. */
	const __u32 count = getenv("WEIR_GUEST") ? GARBAGE : FLOODED_QUEUES * WEIR_TABLE_SIZE + 999;
	const struct weir_path client = client_path(1);
	const struct weir_counters before = box_counters(fixture.box);
	struct weir_counters after;

	for (__u32 id = 0; id < count; id++)
		send_along(&client, first_part(id), NULL);
	after = box_counters(fixture.box);
	assert_int_equal(after.packets.requests - before.packets.requests + after.drops.table_full -
				 before.drops.table_full,
			 count);
}

/* On the flooded service's ports, with every flag, under the ticket of the victim's request. */
static void reply_falsely(struct weir_rpc_hdr hdr)
{
	struct weir_path server = fixture.service.queues[0].path;

	for (unsigned int i = 0; i < GARBAGE; i++) {
		server.local.port = WEIR_FIRST_TICKET_PORT + i % (1 << WEIR_TICKET_PORT_BITS);
		hdr.flags = i >> WEIR_TICKET_PORT_BITS;
		send_along(&server, hdr, NULL);
	}
}

TEST(a_flood_changes_nothing_of_another_service)
{
	static struct victim_state before, after;
	struct weir_placement_key key = { .id = 7 };
	struct weir_path client, server;
	struct weir_rpc_hdr request;
	struct frame_view view;

	open_both();
	begin_row("the victim's request");
	client = box_path(AF_INET, 1, TEST_SERVICE_PORT + 1);
	key.client = client.peer;
	expect(send_along(&client, first_part(key.id), &view) == XDP_TX);
	memcpy(&request, view.payload, sizeof(request));
	server = fixture.second.queues[VICTIM_QUEUE].path;
	server.local.port = view.path.local.port;
	read_victim(&key, &before);

	begin_row("the flood");
	flood();
	reply_falsely(request);
	read_victim(&key, &after);
	assert_memory_equal(&before, &after, sizeof(before));

	begin_row("the victim's reply");
	request.flags = WEIR_RPC_REPLY;
	expect(send_along(&server, request, &view) == XDP_TX);
	memcpy(&request, view.payload, sizeof(request));
	expect(endpoint_equal(&view.path.local, &client.local) && be32toh(request.id) == key.id);
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
