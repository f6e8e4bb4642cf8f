// SPDX-License-Identifier: MIT
#include "support/simulated_host.h"

#include "common/ranks.h"
#include "support/test.h"

static struct weir_hdr *packet_of(const struct simulated_rank *rank, unsigned int slot)
{
	return rank->packets + slot * PACKET_MAX;
}

static struct weir_hdr *prepare(struct rounds *rounds, unsigned int slot, enum weir_lanes lanes)
{
	struct weir_hdr *packet = packet_of((struct simulated_rank *)rounds, slot);

	*packet = (struct weir_hdr){ .lanes = lanes };
	return packet;
}

static void pass_on(struct simulated_host *host, unsigned int index)
{
	struct simulated_slot *slot = &host->slots[index];
	const struct weir_hdr *packets[WEIR_MAX_RANKS];
	unsigned int count = 0;

	for_each_rank(i, slot->arrived)
		packets[count++] = packet_of(&host->ranks[i], index);
	if (count == host->count)
		host_round_send(&slot->round, host->network, index, packets, count);
	else if (index == WEIR_OPENING_SLOT)
		host_round_await(host->network, packets, count,
				 (slot->arrived | host->absent) == all_ranks(host->count));
}

static void submit(struct rounds *rounds, unsigned int index, size_t payload_length)
{
	struct simulated_rank *rank = (struct simulated_rank *)rounds;
	struct simulated_host *host = rank->host;

	if (rank == host->ranks)
		host->slots[index].round.length = payload_length;
	host->slots[index].arrived |= RANK_BIT(rank - host->ranks);
	pass_on(host, index);
}

static void await_opening(struct rounds *rounds)
{
	struct simulated_rank *rank = (struct simulated_rank *)rounds;
	struct simulated_host *host = rank->host;

	if (host->absent & RANK_BIT(rank - host->ranks))
		return;
	host->absent |= RANK_BIT(rank - host->ranks);
	pass_on(host, WEIR_OPENING_SLOT);
}

struct simulated_host *simulated_host_new(struct rounds *network)
{
	struct simulated_host *host = calloc(1, sizeof(*host));

	assert_non_null(host);
	host->network = network;
	host->slots = calloc(1 + network->session.window, sizeof(*host->slots));
	assert_non_null(host->slots);
	return host;
}

struct rounds *simulated_host_add(struct simulated_host *host, unsigned int rank)
{
	const struct session *session = &host->network->session;
	struct simulated_rank *added = &host->ranks[host->count++];

	*added = (struct simulated_rank){ { *session, prepare, submit, await_opening },
					  host,
					  malloc((1 + session->window) * PACKET_MAX) };
	assert_non_null(added->packets);
	added->rounds.session.rank = rank;
	return &added->rounds;
}

void simulated_host_receive(struct simulated_host *host, struct result *result)
{
	struct simulated_slot *slot = &host->slots[result->slot];
	struct weir_hdr *packet = (struct weir_hdr *)host->result;
	size_t length = host_round_finish(&slot->round, result, packet, WEIR_MAX_PAYLOAD);

	slot->arrived = 0;
	if (result->slot == WEIR_OPENING_SLOT)
		host->absent = 0;
	*result = (struct result){ result->slot, packet, packet_payload(packet), length };
}

void simulated_host_free(struct simulated_host *host)
{
	if (!host)
		return;
	for (unsigned int i = 0; i < host->count; i++)
		free(host->ranks[i].packets);
	free(host->slots);
	free(host);
}
