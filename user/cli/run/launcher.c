// SPDX-License-Identifier: MIT
/* What torchrun's options, and the variables of torchrun, mpirun and srun, say about a launch. */
#include <ctype.h>
#include <netdb.h>

#include "cli/run/run.h"
#include "common/number.h"

/* torchrun's default with --rdzv-endpoint. */
#define RENDEZVOUS_PORT 29400
/* Each Slurm step gets one of these, which are below the ports that Linux hands out. */
#define FIRST_SLURM_PORT 20000
#define SLURM_PORTS	 9000
#define STEPS_APART	 64
/* Kubernetes publishes a pod's name only once that pod runs, which may be after the others. */
#define POD_WAIT_S 300

static bool is_among(const char *word, const char *const *list)
{
	while (*list && strcmp(word, *list) != 0)
		list++;
	return *list;
}

/* The words after torchrun's name, or NULL. */
static const char *const *find_torchrun(const char *const *command)
{
	static const char *const names[] = { "torchrun", "torch.distributed.run",
					     "torch.distributed.launch", NULL };

	for (; *command; command++)
		if (is_among(basename(*command), names))
			return command + 1;
	return NULL;
}

/*
 * The value of one of torchrun's options, which is named as in its variable, such as MASTER_ADDR
 * for --master-addr, --master_addr and PET_MASTER_ADDR. It is "1" for a flag, and NULL if absent.
 */
static const char *torchrun_option(const struct invoker *invoker, const char *const *command,
				   const char *wanted)
{
	static const char *const flags[] = {
		"M",	      "MODULE",	 "NO_PYTHON",	       "RUN_PATH",
		"STANDALONE", "USE_ENV", "VIRTUAL_LOCAL_RANK", NULL
	};
	const char *const *word = find_torchrun(command);
	const char *found;
	char name[64];

	if (!word)
		return NULL;
	snprintf(name, sizeof(name), "PET_%s", wanted);
	found = invoker_variable(invoker, name);
	/* The first word that is no option is the script, and the rest are its own. */
	for (; *word && **word == '-'; word++) {
		const char *start = *word + strspn(*word, "-"), *value = strchr(start, '=');

		snprintf(name, sizeof(name), "%.*s", (int)strcspn(start, "="), start);
		for (char *letter = name; *letter; letter++)
			*letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
		if (value)
			value++;
		else
			value = is_among(name, flags) || !word[1] ? "1" : *++word;
		if (!strcmp(name, wanted))
			found = value;
	}
	return found;
}

static uint64_t number_in(const struct invoker *invoker, const char *name)
{
	uint64_t number;

	return parse_number(invoker_variable(invoker, name) ?: "", 0, UINT32_MAX, &number) ?
		       number :
		       0;
}

static bool is_localhost(const char *host)
{
	return host && (!strcmp(host, "localhost") || !strcmp(host, "::1") ||
			!strncmp(host, "127.", strlen("127.")));
}

enum host_count launcher_count_hosts(const struct invoker *invoker, const char *const *command)
{
	static const char *const sizes[][2] = {
		{ "WORLD_SIZE", "LOCAL_WORLD_SIZE" },
		{ "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE" },
	};

	if (find_torchrun(command)) {
		const char *nodes = torchrun_option(invoker, command, "NNODES") ?: "1";
		const char *standalone = torchrun_option(invoker, command, "STANDALONE") ?: "0";

		return !strcmp(nodes, "1") || !strcmp(nodes, "1:1") || !strcmp(standalone, "1") ?
			       HOSTS_ONE :
			       HOSTS_SEVERAL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		const uint64_t all = number_in(invoker, sizes[i][0]);
		const uint64_t here = number_in(invoker, sizes[i][1]);

		if (all == 1 || (all && here))
			return all == 1 || all == here ? HOSTS_ONE : HOSTS_SEVERAL;
	}
	/* Either may also be the first of several hosts, whose ranks are started by hand. */
	return number_in(invoker, "SLURM_JOB_NUM_NODES") == 1 ||
			       is_localhost(invoker_variable(invoker, "MASTER_ADDR")) ?
		       HOSTS_LIKELY_ONE :
		       HOSTS_UNKNOWN;
}

/* Finds the first name in one of Slurm's lists, such as rack[1-2]-node[03,07-09],login. */
static void first_node(const char *list, char *name, size_t size)
{
	size_t length = 0;

	for (; *list && *list != ',' && length + 1 < size; list++) {
		if (*list != '[') {
			name[length++] = *list;
			continue;
		}
		while (isdigit((unsigned char)list[1]) && length + 1 < size)
			name[length++] = *++list;
		list = strchr(list, ']') ?: list;
	}
	name[length] = '\0';
}

/* A step of one node may be one of several that make up the launch, so then the job decides. */
static int ask_slurm(struct invoker *invoker)
{
	const bool by_step = number_in(invoker, "SLURM_STEP_NUM_NODES") > 1;
	const char *list =
		invoker_variable(invoker, by_step ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST");
	const uint64_t number = number_in(invoker, "SLURM_JOB_ID") * STEPS_APART +
				(by_step ? number_in(invoker, "SLURM_STEP_ID") : 0);
	char host[NI_MAXHOST], port[sizeof("65535")];

	if (!list)
		return fail(
			EINVAL,
			"no master: set MASTER_ADDR to the address of the launch's first host, the same on all, or give torchrun --master-addr or --rdzv-endpoint");
	first_node(list, host, sizeof(host));
	snprintf(port, sizeof(port), "%u", (unsigned int)(FIRST_SLURM_PORT + number % SLURM_PORTS));
	if (invoker_set(invoker, "MASTER_ADDR", host))
		return -ENOMEM;
	return invoker_variable(invoker, "MASTER_PORT") ? 0 :
							  invoker_set(invoker, "MASTER_PORT", port);
}

static int resolve(const struct invoker *invoker, const char *text, unsigned int port,
		   struct place *place)
{
	const bool is_bare_ipv6 = *text != '[' && strchr(text, ':') != strrchr(text, ':');
	const int patience_s =
		invoker_variable(invoker, "KUBERNETES_SERVICE_HOST") ? POD_WAIT_S : 0;
	char endpoint[NI_MAXHOST];
	int err;

	snprintf(endpoint, sizeof(endpoint), is_bare_ipv6 ? "[%s]" : "%s", text);
	err = endpoint_parse_shared(endpoint, port, &place->master, &place->master_addresses);
	for (int waited = 0; err == -EHOSTUNREACH && waited < patience_s; waited++) {
		if (!waited)
			fprintf(stderr, "weir: %s; waiting for its pod\n", last_error());
		sleep_ms(1000);
		err = endpoint_parse_shared(endpoint, port, &place->master,
					    &place->master_addresses);
	}
	return err ? fail(-err, "MASTER_ADDR: %s", last_error()) : 0;
}

int launcher_find_master(struct invoker *invoker, const char *const *command, struct place *place)
{
	const char *backend = torchrun_option(invoker, command, "RDZV_BACKEND") ?: "";
	const char *text = torchrun_option(invoker, command, "RDZV_ENDPOINT"), *port_text;
	uint64_t port = WEIR_MASTER_PORT;
	int err = 0;

	/* etcd's host is not one of the launch's. */
	if (text && *text && strncmp(backend, "etcd", strlen("etcd")) != 0)
		return resolve(invoker, text, RENDEZVOUS_PORT, place);
	if (!torchrun_option(invoker, command, "MASTER_ADDR") &&
	    !invoker_variable(invoker, "MASTER_ADDR"))
		err = ask_slurm(invoker);
	text = torchrun_option(invoker, command, "MASTER_ADDR") ?:
		       invoker_variable(invoker, "MASTER_ADDR");
	port_text = torchrun_option(invoker, command, "MASTER_PORT") ?:
			    invoker_variable(invoker, "MASTER_PORT");
	if (!err && port_text && !parse_number(port_text, 1, UINT16_MAX, &port))
		return fail(EINVAL, "MASTER_PORT is '%s'; it takes a number from 1 to 65535",
			    port_text);
	return err ?: resolve(invoker, text, port, place);
}
