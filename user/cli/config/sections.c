// SPDX-License-Identifier: MIT
/* A configuration as its file has it: a JSON object of headings, each with its settings as text. */
#include <json-c/printbuf.h>
#include <sodium.h>

#include "cli/base/version.h"
#include "cli/cmd/cmd.h"
#include "cli/config/config.h"
#include "common/number.h"
#include "common/subnet.h"
#include "common/text.h"
#include "control/config/apply_service.h"
#include "control/job/tenants.h"
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "memcached_types.h"
#include "plan/service/types.h"

/* A longer list goes on in another line. */
#define LIST_WIDTH 80

static json_object *put_section(json_object *sections, const char *noun, const char *name,
				const char *more)
{
	struct printbuf *heading = printbuf_new();
	json_object *section;

	sprintbuf(heading, "%s %s%s%s", noun, name, more ? " " : "", more ?: "");
	section = put_object(sections, heading->buf);
	printbuf_free(heading);
	return section;
}

/* Writes the list, or "none" if it is empty, and frees it. */
static void put_items(json_object *section, const char *key, struct printbuf *list)
{
	put_text(section, key, list->bpos ? list->buf : "none");
	printbuf_free(list);
}

static void put_key(json_object *section, const struct config_key *key)
{
	char hex[2 * sizeof(key->key.digest) + 1];

	if (key->given)
		put_text(
			section, KEY_SETTING,
			sodium_bin2hex(hex, sizeof(hex), key->key.digest, sizeof(key->key.digest)));
}

static void put_terms(json_object *section, const struct weir_job *job)
{
	put_format(section, "ranks", "%u", job->max_ranks);
	if (job->parent.port)
		put_endpoint(section, "parent", &job->parent);
	if (job->quorum) {
		put_format(section, "quorum", "%u", job->quorum);
		put_text(section, "deadline", duration_text(job->deadline_us * NS_PER_US).text);
	}
	put_text(section, "lease", duration_text(job->lease_ms * NS_PER_MS).text);
}

static void put_tenant(json_object *section, const struct weir_tenant *tenant)
{
	const struct weir_job terms = tenant_job_settings(tenant);

	put_terms(section, &terms);
	put_format(section, "jobs", "%u", tenant->jobs);
	put_format(section, "slots", "%u", tenant->slots);
	put_text(section, "expire", duration_text(tenant->expire_ms * NS_PER_MS).text);
}

/* Sorts by name, so that the order does not depend on the indexes that large raw types got. */
static int compare_types(const void *a, const void *b)
{
	return strverscmp(((const struct type_text *)a)->text, ((const struct type_text *)b)->text);
}

/*
 * Names the types whose entry in marks equals mark. A memcached command that has all its sizes
 * marked is named without one.
 */
static struct printbuf *types_list(const struct service *service, const __u8 *marks, __u8 mark)
{
	bool sized = service->config.protocol == WEIR_PROTOCOL_MEMCACHED;
	struct type_text names[WEIR_MAX_TYPES];
	struct printbuf *list = printbuf_new();
	__u8 all_sizes[MEMCACHED_CLASSES];
	size_t count = 0;

	memset(all_sizes, mark, sizeof(all_sizes));
	for (unsigned int type = 0; type < WEIR_MAX_TYPES; type++) {
		if (marks[type] != mark)
			continue;
		names[count] = type_text(&service->config, &service->plan, type);
		if (sized && type % MEMCACHED_CLASSES == 0 &&
		    !memcmp(marks + type, all_sizes, sizeof(all_sizes))) {
			*strchrnul(names[count].text, ':') = '\0';
			type += MEMCACHED_CLASSES - 1;
		}
		count++;
	}
	qsort(names, count, sizeof(*names), compare_types);
	for (size_t i = 0; i < count; i++)
		sprintbuf(list, "%s%s", i ? "," : "", names[i].text);
	return list;
}

/* Large raw types have indexes of their own among the writes, not those of the plan. */
static void put_writes(json_object *section, const struct service *service)
{
	struct service named = { .config = service->config };

	memcpy(named.plan.wide_types, named.config.wide_writes, sizeof(named.plan.wide_types));
	put_items(section, "writes", types_list(&named, named.config.writes, true));
}

static void put_field(json_object *section, const char *key, struct weir_field field)
{
	put_format(section, key, "%u:%u", field.offset, field.length);
}

static void put_service(json_object *section, const struct service *service)
{
	const struct weir_service *config = &service->config;

	put_endpoint(section, "listen", &config->listen);
	put_text(section, "protocol", protocol_names[config->protocol]);
	put_text(section, "policy", policy_names[config->policy]);
	if (memchr(config->idempotent, true, sizeof(config->idempotent)))
		put_items(section, "idempotent", types_list(service, config->idempotent, true));
	if (config->protocol == WEIR_PROTOCOL_RAW) {
		put_field(section, "type-at", config->type_at);
		put_field(section, "id-at", config->id_at);
		if (config->reply_id_at.offset != config->id_at.offset)
			put_field(section, "reply-id-at", config->reply_id_at);
	}
	if (memchr(config->writes, true, sizeof(config->writes)))
		put_writes(section, service);
	if (config->allow.count)
		put_text(section, "allow", subnets_text(&config->allow).text);
	if (config->timeout_ms)
		put_text(section, "timeout", duration_text(weir_timeout_ns(config)).text);
	if (config->requests)
		put_format(section, "requests", "%u", config->requests);
	if (config->client_address)
		put_text(section, "client-address", client_address_names[config->client_address]);
	if (config->replicated)
		put_text(section, "replicated", "yes");
	if (config->shared)
		put_text(section, "shared", "yes");
}

static int compare_queues(const void *a, const void *b)
{
	const struct weir_queue *one = a, *other = b;

	return memcmp(&one->path.peer.addr, &other->path.peer.addr, sizeof(one->path.peer.addr)) ?:
		       (int)one->path.peer.port - (int)other->path.peer.port			 ?:
		       one->socket - other->socket;
}

/* Copies the chosen queues, in order, and returns how many. */
static size_t sort_queues(const struct service *service, const bool *chosen,
			  struct weir_queue *sorted)
{
	size_t count = 0;

	for_each_queue(i, service)
		if (chosen[i])
			sorted[count++] = service->queues[i];
	qsort(sorted, count, sizeof(*sorted), compare_queues);
	return count;
}

/* Whether the queue continues a range ADDR:PORT-PORT@CPU-CPU that ends with last. */
static bool follows(const struct weir_queue *queue, const struct weir_queue *last, bool whole_ports)
{
	if (queue->kind != last->kind || !addr_equal(&queue->path.peer.addr, &last->path.peer.addr))
		return false;
	if (queue->kind == WEIR_QUEUE_REUSEPORT)
		return queue->path.peer.port == last->path.peer.port &&
		       (whole_ports || queue->socket == last->socket + 1);
	return queue->path.peer.port == last->path.peer.port + 1 &&
	       (last->cpu == WEIR_ANY_CPU ? queue->cpu == last->cpu : queue->cpu == last->cpu + 1);
}

static void append_range(struct printbuf *list, struct weir_queue first, struct weir_queue last,
			 bool whole_ports)
{
	unsigned int cpu = first.cpu;

	if (whole_ports && first.kind == WEIR_QUEUE_REUSEPORT) {
		cpu -= first.socket;
		last.cpu = cpu + first.sockets - 1;
	}
	first.cpu = WEIR_ANY_CPU;
	sprintbuf(list, "%s%s", list->bpos ? "," : "", queue_text(&first).text);
	if (last.path.peer.port != first.path.peer.port)
		sprintbuf(list, "-%u", last.path.peer.port);
	if (cpu != WEIR_ANY_CPU)
		sprintbuf(list, "@%u", cpu);
	if (last.cpu != cpu)
		sprintbuf(list, "-%u", last.cpu);
}

/* With whole_ports, the sockets that share a port are all named, since they are added together. */
static struct printbuf *queues_list(const struct service *service, const bool *chosen,
				    bool whole_ports)
{
	struct weir_queue queues[WEIR_MAX_QUEUES];
	size_t count = sort_queues(service, chosen, queues);
	struct printbuf *list = printbuf_new();

	for (size_t first = 0, end = 1; end <= count; end++) {
		if (end < count && follows(&queues[end], &queues[end - 1], whole_ports))
			continue;
		append_range(list, queues[first], queues[end - 1], whole_ports);
		first = end;
	}
	return list;
}

/* Writes a [backend] section for each server, in the order of their addresses. */
static void put_backends(json_object *sections, const struct service *service,
			 const struct service *except)
{
	bool left[WEIR_MAX_QUEUES] = { false }, chosen[WEIR_MAX_QUEUES];
	struct weir_queue queues[WEIR_MAX_QUEUES];
	size_t count;

	for_each_queue(i, service)
		left[i] = !except || !service_has_queue(except, &service->queues[i]);
	count = sort_queues(service, left, queues);
	for (size_t n = 0; n < count; n++) {
		struct printbuf *list;

		for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++) {
			chosen[i] = left[i] && service->queues[i].server == queues[n].server;
			left[i] &= !chosen[i];
		}
		list = queues_list(service, chosen, true);
		if (list->bpos)
			put_section(sections, "backend", service->config.name, list->buf);
		printbuf_free(list);
	}
}

static void put_group(json_object *sections, const struct service *service, unsigned int group)
{
	const struct weir_plan *plan = &service->plan;
	json_object *section =
		put_section(sections, "group", service->config.name, plan->groups[group].name);
	bool chosen[WEIR_MAX_QUEUES];

	for (unsigned int i = 0; i < WEIR_MAX_QUEUES; i++)
		chosen[i] = plan->queue_group[i] == group;
	put_items(section, "types", types_list(service, plan->type_group, group));
	put_items(section, "queues", queues_list(service, chosen, false));
}

void sections_describe(json_object *sections, const struct config *config,
		       const struct config *except, bool with_keys)
{
	put_format(put_object(sections, "weir"), "version", "%d", CONFIG_VERSION);
	config_each(entry, config, interface)
		put_text(put_section(sections, "interface", entry->name, NULL), "mode",
			 hook_mode_names[entry->mode]);
	config_each(entry, config, tenant) {
		json_object *section = put_section(sections, "tenant", entry->tenant.name, NULL);

		put_tenant(section, &entry->tenant);
		if (with_keys)
			put_key(section, &entry->key);
	}
	config_each(entry, config, job) {
		json_object *section = put_section(sections, "job", entry->job.name, NULL);

		put_terms(section, &entry->job);
		put_format(section, "slots", "%u", entry->job.slots);
		if (with_keys)
			put_key(section, &entry->key);
	}
	config_each(entry, config, service) {
		const struct service *service = &entry->service;
		const char *name = service->config.name;

		put_service(put_section(sections, "service", name, NULL), service);
		put_backends(sections, service, except ? config_service(except, name) : NULL);
		for (unsigned int group = 0; group < WEIR_MAX_GROUPS; group++)
			if (group_is_by_hand(&service->plan, group))
				put_group(sections, service, group);
	}
}

static void print_setting(const char *key, const char *text, FILE *out)
{
	const char *comma;

	while (strlen(text) > LIST_WIDTH && (comma = memrchr(text, ',', LIST_WIDTH))) {
		fprintf(out, "%s = %.*s\n", key, (int)(comma - text), text);
		text = comma + 1;
	}
	fprintf(out, "%s = %s\n", key, text);
}

void sections_print(json_object *sections, FILE *out)
{
	const char *gap = "";

	json_object_object_foreach(sections, heading, section) {
		/* An interface's name may have any bytes. */
		char *title = strdup(heading);

		fprintf(out, "%s[%s]\n", gap, title ? text_defuse(title) : "?");
		free(title);
		json_object_object_foreach(section, key, value)
			print_setting(key, json_object_get_string(value), out);
		gap = "\n";
	}
}
