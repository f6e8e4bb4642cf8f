// SPDX-License-Identifier: MIT
#include "plan/allreduce/cluster.h"

#include "common/util.h"
#include "plan/allreduce/predict.h"
#include "plan/allreduce/wiring.h"
#include "wire.h"

#define MAX_NODES	   250000
#define MAX_HOST_RANKS	   64 /* that share memory */
#define MAX_LATENCY_NS	   NS_PER_S
#define DEFAULT_LATENCY_NS (5 * NS_PER_US)
#define DEFAULT_MTU	   1500
#define NAME_SIGNS	   "._-"
#define ADDRESS_SIGNS	   "._-:[]"

enum {
	SECTION_NETWORK = NODE_BOX + 1
};

const struct inifile_kind cluster_sections[] = {
	[NODE_HOST] = { "host", true, .keys = { "uplink", "rate", "latency", "ranks", "limit" } },
	[NODE_SWITCH] = { "switch", true, .keys = { "uplink", "rate", "latency" } },
	[NODE_BOX] = { "box", true, .keys = { "uplink", "rate", "latency", "address", "limit" } },
	[SECTION_NETWORK] = { "network", false, .keys = { "mtu", "family" } },
	{ 0 },
};

static int read_series(const struct inifile_value *value, const char *signs, struct series *series)
{
	if (value && series_parse(series, value->text, signs))
		return fail_line(value->line, "%s", last_error());
	return 0;
}

static int read_uplink(const struct inifile_section *section, struct node_group *group)
{
	const struct inifile_value *uplink = inifile_get(section, "uplink");
	const struct inifile_value *latency = inifile_get(section, "latency");
	int err = read_series(uplink, NAME_SIGNS, &group->uplinks);

	err = err ?: inifile_rate(section, "rate", &group->rate);
	err = err ?: inifile_duration(section, "latency", &group->latency_ns);
	if (err)
		return err;
	if (!uplink && (group->kind == NODE_HOST || group->rate || latency))
		return fail_line(group->line,
				 "'%s' needs an uplink: the switch or box that its link leads to",
				 section->name.text);
	if (!uplink)
		return 0;
	group->uplink_line = uplink->line;
	if (!group->rate)
		return fail_line(group->line, "'%s' needs the rate of its uplink",
				 section->name.text);
	if (latency && group->latency_ns > MAX_LATENCY_NS)
		return fail_line(latency->line, "latency is at most 1s");
	if (group->names.count % group->uplinks.count)
		return fail_line(
			uplink->line,
			"%u nodes do not divide evenly among %u uplinks; give the rest a section of their own",
			group->names.count, group->uplinks.count);
	return 0;
}

static int read_addresses(const struct inifile_section *section, struct node_group *group)
{
	const struct inifile_value *address = inifile_get(section, "address");
	int err;

	group->addresses = group->names;
	err = read_series(address, ADDRESS_SIGNS, &group->addresses);
	if (err || !address)
		return err;
	if (*address->text != '[' && strchr(address->text, ':') != strrchr(address->text, ':'))
		return fail_line(address->line, "put an IPv6 address in brackets: [%s]",
				 address->text);
	if (group->addresses.count != group->names.count)
		return fail_line(address->line, "'%s' needs an address for each box: %u, not %u",
				 section->name.text, group->names.count, group->addresses.count);
	return 0;
}

static int read_group(struct cluster *cluster, const struct inifile_section *section)
{
	struct node_group *group = &cluster->groups[cluster->group_count++];
	int err;

	*group = (struct node_group){
		.kind = section->kind - cluster_sections,
		.latency_ns = DEFAULT_LATENCY_NS,
		.ranks = 1,
		.first = cluster->count,
		.line = section->name.line,
	};
	err = read_series(&section->name, NAME_SIGNS, &group->names);
	err = err ?: read_uplink(section, group);
	err = err ?: read_addresses(section, group);
	err = err ?: inifile_rate(section, "limit", &group->limit);
	err = err ?: inifile_number(section, "ranks", 1, MAX_HOST_RANKS, &group->ranks);
	if (err)
		return err;
	if (group->names.count > MAX_NODES - cluster->count)
		return fail_line(group->line, "a cluster has at most %d hosts, switches and boxes",
				 MAX_NODES);
	cluster->count += group->names.count;
	cluster->boxes += group->kind == NODE_BOX ? group->names.count : 0;
	cluster->ipv6 |= group->addresses.prefix[0] == '[';
	if (group->kind == NODE_HOST) {
		cluster->hosts += group->names.count;
		cluster->ranks += (uint64_t)group->names.count * group->ranks;
	}
	return 0;
}

static int read_network(struct cluster *cluster, const struct inifile_section *section)
{
	static const char *const families[] = { "ipv4", "ipv6", NULL };
	unsigned int ipv6 = 0;
	int err = inifile_choice(section, "family", families, &ipv6);

	cluster->ipv6 |= ipv6;
	return err ?: inifile_number(section, "mtu", 1, UINT16_MAX, &cluster->mtu);
}

int cluster_read(struct cluster *cluster, const struct inifile *file)
{
	int err = 0;

	*cluster = (struct cluster){ .mtu = DEFAULT_MTU };
	cluster->groups = calloc(file->count + 1, sizeof(*cluster->groups));
	if (!cluster->groups)
		return fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < file->count && !err; i++)
		err = file->sections[i].kind->named ? read_group(cluster, &file->sections[i]) :
						      read_network(cluster, &file->sections[i]);
	if (err)
		return err;
	if (!cluster->hosts)
		return fail(EINVAL, "it has no [host NAME] section");
	if (cluster_payload(cluster) < WEIR_MIN_PAYLOAD)
		return fail(EINVAL, "an MTU of %u is too small for Weir's %d bytes of payload",
			    cluster->mtu, WEIR_MIN_PAYLOAD);
	return wire_cluster(cluster);
}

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
