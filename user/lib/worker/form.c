// SPDX-License-Identifier: MIT
#include "lib/worker/form.h"

#include <netdb.h>
#include <stdio.h>

#include "common/error.h"
#include "common/number.h"
#include "common/util.h"
#include "common/variable.h"
#include "lib/udp/inquiry.h"

/* A host with no box refuses at once, so this passes only if a box is busy or a firewall drops. */
#define ANSWER_NS NS_PER_S

/* The launcher's master, and this host's way to it. */
struct master {
	struct weir_endpoint box; /* at the usual port, which is 0 if there is no MASTER_ADDR */
	struct weir_addr source;
	bool is_here;
};

/* Only an address of this host can be bound. */
static bool is_here(const struct weir_addr *addr)
{
	scoped_fork_safe_fd bound = { 0 };
	union socket_address address;
	socklen_t length = endpoint_to_socket(&(struct weir_endpoint){ *addr, 0 }, &address);

	return !fork_safe_open(&bound, socket(addr_family(addr), SOCK_DGRAM | SOCK_CLOEXEC, 0)) &&
	       !bind(bound.fd, &address.any, length);
}

static int find_master(struct master *master)
{
	const char *name = variable_text("MASTER_ADDR");
	char text[NI_MAXHOST];
	int err;

	*master = (struct master){ 0 };
	if (!name)
		return 0;
	if (strchr(name, ':') && *name != '[')
		snprintf(text, sizeof(text), "[%s]", name);
	else
		snprintf(text, sizeof(text), "%s", name);
	err = endpoint_parse_shared(text, WEIR_PORT, &master->box, NULL);
	if (err)
		return fail(-err, "MASTER_ADDR: %s", last_error());
	err = endpoint_find_source(&master->box, &master->source);
	if (err)
		return fail(-err, "this host has no route to MASTER_ADDR, %s: %s",
			    addr_text(&master->box.addr).text, strerror(-err));
	master->is_here = is_here(&master->box.addr);
	if (master->is_here)
		master->source = master->box.addr;
	return 0;
}

static int read_box(const char *variable, struct weir_endpoint *box)
{
	const char *text = variable_text(variable);
	int err = text ? endpoint_parse(text, WEIR_PORT, box, NULL) :
			 fail(EINVAL, "it is not set, though 'weir run' sets it");

	return err ? fail(-err, "%s: %s", variable, last_error()) : 0;
}

static bool lists_this_host(const struct boxes *boxes)
{
	for (unsigned int i = 0; i < boxes->count; i++)
		if (boxes->at[i].port == WEIR_PORT && is_here(&boxes->at[i].addr))
			return true;
	return false;
}

/* A box that the user has named, by any address, is not this host's own if a rank runs on it. */
static bool find_served_box(struct options *options, const struct master *master)
{
	const struct weir_endpoint box = { master->source, WEIR_PORT };

	if (!master->box.port || !options->has_key || lists_this_host(&options->boxes) ||
	    lists_this_host(&options->standby) || !inquiry_finds_job(&box, options->job, ANSWER_NS))
		return false;
	options->host_box = box;
	options->first_box = master->box;
	return true;
}

static unsigned int master_port(void)
{
	uint64_t port;

	return parse_number(variable_text("MASTER_PORT") ?: "", 1, UINT16_MAX, &port) ? port : 0;
}

/*
 * It is at the number of MASTER_PORT under 'weir run', and at the usual port under 'weir serve'.
 * Without a key it is likely that no host has a box, and a fallback should not be kept waiting. So
 * then each port gets one try.
 */
static bool find_first_box(struct options *options, const struct master *master)
{
	const uint64_t deadline =
		now_ns() + MIN(FIRST_BOX_SEARCH_NS, options->join_timeout_ms * NS_PER_MS);
	const unsigned int ports[] = { master_port() ?: WEIR_MASTER_PORT, WEIR_PORT };

	options->host_box = (struct weir_endpoint){ master->source, 0 };
	do {
		for (size_t i = 0; i < ARRAY_SIZE(ports); i++) {
			options->first_box = (struct weir_endpoint){ master->box.addr, ports[i] };
			if (inquiry_finds_job(&options->first_box, options->job, ANSWER_NS))
				return true;
		}
		sleep_ms(options->has_key ? WEIR_JOIN_INTERVAL_MS : 0);
	} while (options->has_key && now_ns() < deadline);
	return false;
}

static int explain_no_box(const struct options *options)
{
	return fail(
		ENETUNREACH,
		"not all ranks are on this host, and it has no box for job '%s': start each host's command under 'weir run', or set WEIR_ADDR to a box",
		options->job);
}

int form_excuse_host(const struct options *options)
{
	inquiry_tell(&options->first_box, options, WEIR_TRAIT_NO_BOX, ANSWER_NS);
	return explain_no_box(options);
}

static int choose_hosts(struct options *options)
{
	options->form = FORM_HOSTS;
	return options->has_key ? 0 : options_take_key(options, NULL);
}

static int choose_one_host(struct options *options)
{
	options->form = FORM_ONE_HOST;
	if (options->shares_memory || options->size == 1)
		return 0;
	return fail(
		EINVAL,
		"with WEIR_SHM=0 the ranks of a host need a box: set WEIR_ADDR to one, or leave WEIR_SHM unset");
}

/* With nothing to say otherwise, the ranks are taken to be on one host. */
static int choose_without_box(struct options *options, const struct master *master)
{
	const bool master_is_elsewhere = master->box.port && !master->is_here;

	if (!options->host_ranks && !master_is_elsewhere) {
		/* One host needs no key, so a box was probably meant, and no rank will come. */
		if (options->has_key && options->has_usual_join_timeout)
			options->join_timeout_ms = NO_BOX_PATIENCE_MS;
		return choose_one_host(options);
	}
	options->form = FORM_HOSTS;
	return master_is_elsewhere && find_first_box(options, master) ? 0 : explain_no_box(options);
}

int form_choose(struct options *options)
{
	struct master master;
	int err;

	options->form = FORM_BOXES;
	if (options->size == 1 || options->host_ranks == options->size)
		return options->boxes.count ? 0 : choose_one_host(options);
	if (variable_text("WEIR_HOST_BOX"))
		return read_box("WEIR_HOST_BOX", &options->host_box)	       ?:
			       read_box("WEIR_FIRST_BOX", &options->first_box) ?:
			       choose_hosts(options);
	err = find_master(&master);
	if (!err && find_served_box(options, &master))
		return choose_hosts(options);
	if (!options->boxes.count)
		return err ?: choose_without_box(options, &master);
	master.box.port = err || master.is_here || !master.box.port ? 0 : master_port();
	if (master.box.port != WEIR_PORT &&
	    boxes_find(&options->boxes, &master.box) == options->boxes.count)
		options->first_box = master.box;
	return 0;
}
