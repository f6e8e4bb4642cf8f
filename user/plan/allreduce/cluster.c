// SPDX-License-Identifier: MIT
#include "plan/allreduce/cluster.h"

#include <net/ethernet.h>
#include <sys/socket.h>

#include "common/packet.h"
#include "common/util.h"

void cluster_free(struct cluster *cluster)
{
	free(cluster->groups);
	free(cluster->nodes);
	free(cluster->order);
	*cluster = (struct cluster){ 0 };
}

struct series_text node_names(const struct cluster *cluster, unsigned int node, unsigned int count)
{
	const struct node_group *group = cluster->nodes[node].group;

	return series_text(&group->names, node - group->first, count);
}

struct series_text node_address(const struct cluster *cluster, unsigned int node)
{
	const struct node_group *group = cluster->nodes[node].group;

	return series_text(&group->addresses, node - group->first, 1);
}

static int family_of(const struct cluster *cluster)
{
	return cluster->ipv6 ? AF_INET6 : AF_INET;
}

/* A cluster file gives no modes, so this assumes XDP, which a NIC with a native driver gets. */
unsigned int cluster_payload(const struct cluster *cluster)
{
	return MIN(packet_payload_for(family_of(cluster), cluster->mtu), WEIR_XDP_PAYLOAD);
}

double cluster_efficiency(const struct cluster *cluster)
{
	double payload = cluster_payload(cluster);

	return payload / (payload + packet_headers_for(family_of(cluster)) + ETH_HLEN);
}
