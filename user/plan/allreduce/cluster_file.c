// SPDX-License-Identifier: MIT
#include "plan/allreduce/cluster_file.h"

#include "common/spelling.h"
#include "common/util.h"
#include "wire.h"

#define MAX_NODES	   250000
#define MAX_HOST_RANKS	   64 /* that share memory */
#define MAX_LATENCY_NS	   NS_PER_S
#define DEFAULT_LATENCY_NS (5 * NS_PER_US)
#define DEFAULT_MTU	   1500
#define NAME_SIGNS	   "._-"
#define ADDRESS_SIGNS	   "._-:[]"
/* A bound on the levels of the network finds loops, and bounds the cost of following a path. */
#define MAX_DEPTH 32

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

static int fail_without_uplink(const struct node_group *group, const char *name)
{
	return fail_line(group->line,
			 "'%s' needs an uplink: the switch or box that its link leads to", name);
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
	if (!uplink && (group->rate || latency))
		return fail_without_uplink(group, section->name.text);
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

/* A node's name, in an array that is sorted to look uplinks up. */
struct entry {
	char name[SERIES_LEN];
	unsigned int node;
	unsigned int line;
	bool host;
};

static int by_name(const void *a, const void *b)
{
	return strcasecmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static struct entry entry_of(const struct series *names, unsigned int entries)
{
	struct entry entry = { 0 };

	/* One name of a series is never longer than the series' own text, so it fits. */
	memccpy(entry.name, series_text(names, entries, 1).text, '\0', SERIES_LEN - 1);
	return entry;
}

static int list_nodes(struct cluster *cluster, struct entry *entries)
{
	for (unsigned int i = 0; i < cluster->group_count; i++) {
		const struct node_group *group = &cluster->groups[i];

		for (unsigned int at = 0, node = group->first; at < group->names.count;
		     at++, node++) {
			cluster->nodes[node] = (struct node){ .group = group, .up = NO_NODE };
			entries[node] = entry_of(&group->names, at);
			entries[node].node = node;
			entries[node].line = group->line;
			entries[node].host = group->kind == NODE_HOST;
		}
	}
	qsort(entries, cluster->count, sizeof(*entries), by_name);
	for (unsigned int i = 1; i < cluster->count; i++) {
		unsigned int a = entries[i - 1].line, b = entries[i].line;

		if (!by_name(&entries[i - 1], &entries[i]))
			return fail_line(MAX(a, b), "the name '%s' is used on line %u already",
					 entries[i].name, MIN(a, b));
	}
	return 0;
}

static int fail_unknown(const struct cluster *cluster, const struct entry *entries,
			const char *name, unsigned int line)
{
	struct spelling spelling = { .typed = name };

	for (unsigned int i = 0; i < cluster->count; i++)
		if (!entries[i].host)
			spelling_offer(&spelling, entries[i].name);
	if (!spelling.nearest)
		return fail_line(line, "'%s' needs a section: [switch %s] or [box %s]", name, name,
				 name);
	return fail_line(line, "no switch or box is named '%s'; did you mean '%s'?", name,
			 spelling.nearest);
}

/* The group's nodes are divided evenly, in order, among the uplinks that it names. */
static int resolve_uplinks(struct cluster *cluster, const struct entry *entries,
			   const struct node_group *group)
{
	for (unsigned int i = 0; i < group->uplinks.count; i++) {
		unsigned int each = group->names.count / group->uplinks.count;
		struct entry wanted = entry_of(&group->uplinks, i);
		const struct entry *found =
			bsearch(&wanted, entries, cluster->count, sizeof(wanted), by_name);

		if (!found)
			return fail_unknown(cluster, entries, wanted.name, group->uplink_line);
		if (found->host)
			return fail_line(group->uplink_line,
					 "'%s' is a host; an uplink leads to a switch or a box",
					 found->name);
		for (unsigned int at = 0; at < each; at++)
			cluster->nodes[group->first + i * each + at].up = found->node;
		cluster->nodes[found->node].children += each;
	}
	return 0;
}

/* Gives the node its depth, and counts a host at every node above it. */
static int follow_uplinks(struct cluster *cluster, const struct node_group *group,
			  unsigned int node)
{
	struct node *nodes = cluster->nodes;

	for (unsigned int at = node, steps = 0; at != NO_NODE; at = nodes[at].up, steps++) {
		nodes[at].hosts += group->kind == NODE_HOST;
		nodes[node].depth = steps;
		if (steps > MAX_DEPTH)
			return fail_line(
				group->uplink_line,
				"the uplinks from '%s' lead into a loop, or up more than %d levels",
				node_names(cluster, node, 1).text, MAX_DEPTH);
	}
	return 0;
}

static int measure_group(struct cluster *cluster, const struct node_group *group, unsigned int *top)
{
	int err = 0;

	for (unsigned int node = group->first; node < group->first + group->names.count && !err;
	     node++) {
		if (!group->uplinks.count && *top != NO_NODE)
			return fail_line(
				group->line,
				"neither '%s' nor '%s' has an uplink; only the top of the network has none",
				node_names(cluster, *top, 1).text,
				node_names(cluster, node, 1).text);
		if (!group->uplinks.count)
			*top = node;
		err = follow_uplinks(cluster, group, node);
	}
	return err;
}

/* Lists the nodes breadth first, so that each node's children are next to each other. */
static void order_nodes(struct cluster *cluster, unsigned int top)
{
	unsigned int ordered = 1;

	cluster->order[0] = top;
	for (unsigned int start = 0, depth = 1; start < ordered; depth++) {
		for (unsigned int end = ordered; start < end; start++) {
			struct node *parent = &cluster->nodes[cluster->order[start]];

			ordered += parent->children;
			parent->first_child = ordered;
		}
		/* first_child is now the end of each range, and moves down as the range fills. */
		for (unsigned int node = cluster->count; node--;)
			if (cluster->nodes[node].depth == depth)
				cluster->order[--cluster->nodes[cluster->nodes[node].up]
							 .first_child] = node;
	}
}

static int build_nodes(struct cluster *cluster)
{
	struct entry *entries = calloc(cluster->count, sizeof(*entries));
	unsigned int top = NO_NODE;
	int err;

	cluster->nodes = calloc(cluster->count, sizeof(*cluster->nodes));
	cluster->order = calloc(cluster->count, sizeof(*cluster->order));
	err = entries && cluster->nodes && cluster->order ? list_nodes(cluster, entries) :
							    fail(ENOMEM, "out of memory");
	for (unsigned int i = 0; i < cluster->group_count && !err; i++)
		err = resolve_uplinks(cluster, entries, &cluster->groups[i]);
	free(entries);
	for (unsigned int i = 0; i < cluster->group_count && !err; i++)
		err = measure_group(cluster, &cluster->groups[i], &top);
	if (!err)
		order_nodes(cluster, top);
	return err;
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
	/* Only a host that is the whole cluster needs no link. */
	for (const struct node_group *group = cluster->groups;
	     group < cluster->groups + cluster->group_count; group++)
		if (group->kind == NODE_HOST && !group->uplinks.count && cluster->count > 1)
			return fail_without_uplink(
				group, series_text(&group->names, 0, group->names.count).text);
	if (cluster_payload(cluster) < WEIR_MIN_PAYLOAD)
		return fail(EINVAL, "an MTU of %u is too small for Weir's %d bytes of payload",
			    cluster->mtu, WEIR_MIN_PAYLOAD);
	return build_nodes(cluster);
}
