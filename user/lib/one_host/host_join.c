// SPDX-License-Identifier: MIT
#include "lib/one_host/host_join.h"

#include <sodium.h>

#include "common/ranks.h"
#include "common/variable.h"
#include "lib/base/launch.h"
#include "lib/rendezvous/host_message.h"

/* How often a joining rank looks at its deadline, and at whether its leader is still there. */
#define LOOK_NS (50 * NS_PER_MS)
/* A rank whose leader has gone begins again only if it has at least this long left. */
#define WORTH_RETRYING_NS NS_PER_S
/* As on a box, a launch that another might share its name with waits this long for such claims. */
#define LEAST_CLAIMS_NS (200 * NS_PER_MS)
#define MOST_CLAIMS_NS	(2 * NS_PER_S)

/* What an attempt to join gives, if not 0 or a failure. */
enum {
	BEGIN_AGAIN = 1,
	TRY_NEXT_NAME, /* another user's process has this one */
};

static bool is_named(const struct options *options)
{
	return options->subset || (options->launch & WEIR_LAUNCH_UNIQUE);
}

/*
 * Ranks of a named launch meet whatever size they give, and can be told if that differs. Those of
 * others have only their size and MASTER_PORT to keep them apart.
 */
static socklen_t find_address(const struct options *options, unsigned int nth,
			      struct sockaddr_un *address)
{
	const char *port = is_named(options) ? "" : variable_text("MASTER_PORT") ?: "";
	struct options naming = *options;
	socklen_t length;

	naming.launch = keyed_hash(port, strlen(port), options->launch, 0);
	naming.size = is_named(options) ? 0 : options->size;
	length = host_message_address(&naming, nth, address);
	sodium_memzero(&naming, sizeof(naming));
	return length;
}

/* The first ranks that are not there, and how many those are in all. */
struct absentees {
	uint64_t mask;
	unsigned int first, count;
};

static struct absentees find_absentees(const struct host_memory *memory, bool only_new)
{
	struct absentees absent = { 0 };

	for (unsigned int rank = 0; rank < memory->size; rank++) {
		const struct rank_state *state = &memory->ranks[rank];

		if (rank_has_come(state) && (only_new || !rank_has_gone(state)))
			continue;
		absent.first = absent.count++ ? absent.first : rank;
		absent.mask |= rank < WEIR_MAX_RANKS && absent.count <= 4 ? RANK_BIT(rank) : 0;
	}
	return absent;
}

/* Ranks that came and gave up are named only if there is no other to blame. */
static int fail_as_incomplete(const struct host_memory *memory)
{
	struct absentees absent = find_absentees(memory, true);

	absent = absent.count ? absent : find_absentees(memory, false);
	if (!absent.count)
		return fail(ETIMEDOUT, "the time ran out just as the last rank came");
	return fail(
		ETIMEDOUT,
		"still waiting for %s%s. With no box, all ranks need the same host, network namespace, user and launch; for several hosts, use 'weir run' or set WEIR_ADDR",
		(absent.mask ? ranks_text(absent.mask) :
			       culprit_text((struct weir_culprit){ absent.first, 1 }))
			.text,
		absent.count > MAX((unsigned int)__builtin_popcountll(absent.mask), 1) ?
			" and more" :
			"");
}

/* One of a subset's ranks that has gone from its parent, by its number there; or -1. */
static int find_gone(const struct options *options)
{
	for (unsigned int i = 0; options->parent_memory && i < options->size; i++)
		if (rank_has_gone(&options->parent_memory->ranks[options->ranks_in_parent[i]]))
			return options->ranks_in_parent[i];
	return -1;
}

/* Gives 0 once the ranks run, or -EAGAIN while this one is to go on waiting for that. */
static int check_phase(const struct host_memory *memory, const struct options *options)
{
	/* This comes first, since a rank may close the parent as soon as the subset runs. */
	const int gone = find_gone(options);
	const unsigned int phase = memory->header->phase;

	if (phase == HOST_RUNNING)
		return 0;
	if (phase != HOST_JOINING)
		return fail(
			EBUSY,
			"two processes claim rank %u; end the one that is left over, or give each launch its own WEIR_LAUNCH",
			phase - HOST_CLAIMED_TWICE);
	if (gone >= 0)
		return fail(ECONNRESET, "rank %d of the parent died or closed", gone);
	if (now_ns() >= options_join_deadline(options))
		return fail_as_incomplete(memory);
	return options_check_cancelled(options) ?: -EAGAIN;
}

/* Only the first change counts, so all ranks agree on whether they run. */
static bool end_joining(const struct host_memory *memory, unsigned int phase)
{
	unsigned int joining = HOST_JOINING;
	bool ended = atomic_compare_exchange_strong(&memory->header->phase, &joining, phase);

	host_memory_wake(memory);
	return ended;
}

static int take_place(struct host_member *member, const struct options *options)
{
	const struct host_memory *memory = &member->memory;
	int err;

	/* This memory is of a run that began, or failed, while it was on its way here. */
	if (memory->header->phase != HOST_JOINING)
		return BEGIN_AGAIN;
	memory->ranks[options->rank].threads = options->threads ?: 1;
	err = host_presence_begin(&member->presence, memory, options->rank);
	if (err != -EBUSY)
		return err;
	/* Nobody can tell which of the other ranks belong with which claim, so all fail. */
	return end_joining(memory, HOST_CLAIMED_TWICE + options->rank) ?
		       check_phase(memory, options) :
		       BEGIN_AGAIN;
}

/* Hands the memory to the ranks that have connected, and returns how many they were. */
static int hand_out(const struct host_memory *memory, unsigned int leader, int listening)
{
	const struct host_message start = { HOST_MESSAGE_START, leader, .count = memory->size };

	for (int count = 0;; count++) {
		scoped_fork_safe_fd peer = { 0 };
		int err = fork_safe_open(&peer, accept4(listening, NULL, NULL, SOCK_CLOEXEC));

		if (err == -EAGAIN || count == HOST_MOST_RANKS)
			return count;
		if (err)
			return fail_errno("cannot accept another rank");
		/* If this fails, the rank sees its connection close, and tries again. */
		if (host_message_peer_is_own_user(peer.fd))
			host_message_send(peer.fd, &start, memory->fd.fd);
	}
}

static void start_run(const struct host_memory *memory)
{
	struct host_header *header = memory->header;

	header->run = randombytes_random();
	header->threads = WEIR_MAX_THREADS;
	for (unsigned int rank = 0; rank < memory->size; rank++)
		header->threads = MIN(header->threads, memory->ranks[rank].threads);
	end_joining(memory, HOST_RUNNING);
}

/* listening is closed for a job of one rank. */
static int lead(struct host_member *member, const struct options *options,
		struct fork_safe_fd *listening)
{
	const struct host_memory *memory = &member->memory;
	const uint64_t began_ns = now_ns();
	uint64_t came_ns = began_ns;
	int err = host_memory_create(&member->memory, options->size) ?: take_place(member, options);

	if (err)
		return err;
	do {
		const int count =
			listening->open ? hand_out(memory, options->rank, listening->fd) : 0;
		const uint64_t now = now_ns();
		uint64_t claims_ns = 0;

		if (count < 0)
			return count;
		came_ns = count ? now : came_ns;
		if (listening->open && !is_named(options))
			claims_ns = MIN(MAX(came_ns - began_ns, LEAST_CLAIMS_NS), MOST_CLAIMS_NS);
		if (!find_absentees(memory, false).count &&
		    (now >= came_ns + claims_ns ||
		     now + LOOK_NS >= options_join_deadline(options))) {
			/* Before the run starts, so that a rank that opens again finds it free. */
			fork_safe_close(listening);
			start_run(memory);
		} else {
			/* A rank takes its place soon after it has connected, and does not say so.
			 */
			poll_until(&(struct pollfd){ listening->fd, POLLIN, 0 }, 1,
				   now + MIN((now - came_ns) / 4 + 100 * NS_PER_US, LOOK_NS));
		}
	} while ((err = check_phase(memory, options)) == -EAGAIN);
	return err;
}

static int check_silence(const struct options *options)
{
	if (now_ns() < options_join_deadline(options))
		return options_check_cancelled(options);
	return fail(
		ETIMEDOUT,
		"the rank that came first does not answer; if it is stopped and left over, end it or set WEIR_LAUNCH");
}

static int get_memory(struct host_memory *memory, const struct options *options, int socket,
		      struct host_message *start)
{
	int err;

	while ((err = host_message_receive(socket, start, &memory->fd)) == -EAGAIN) {
		err = check_silence(options);
		if (err)
			return err;
		poll_until(&(struct pollfd){ socket, POLLIN, 0 }, 1, now_ns() + LOOK_NS);
	}
	if (err || start->kind != HOST_MESSAGE_START)
		return BEGIN_AGAIN;
	if (start->count != options->size)
		return fail(EINVAL, "it gave size %u, but rank %u gave size %u", options->size,
			    start->rank, start->count);
	if (!memory->fd.open)
		return fail(EMFILE, "cannot take the shared memory: %s", strerror(EMFILE));
	return host_memory_map(memory, options->size);
}

static int follow(struct host_member *member, const struct options *options, int socket)
{
	const struct host_memory *memory = &member->memory;
	struct host_message start;
	int err =
		get_memory(&member->memory, options, socket, &start) ?: take_place(member, options);

	if (err)
		return err;
	for (;;) {
		const unsigned int ticket = host_memory_ticket(memory);
		/* This comes first, since a leader may start the run and go at once. */
		const bool has_no_leader = rank_has_gone(&memory->ranks[start.rank]);

		err = check_phase(memory, options);
		if (err != -EAGAIN)
			return err;
		if (has_no_leader)
			return now_ns() + WORTH_RETRYING_NS < options_join_deadline(options) ?
				       BEGIN_AGAIN :
				       fail_as_incomplete(memory);
		host_memory_sleep(memory, ticket, now_ns() + LOOK_NS);
	}
}

static int try_name(struct host_member *member, const struct options *options, unsigned int nth)
{
	struct sockaddr_un address;
	const socklen_t length = find_address(options, nth, &address);
	scoped_fork_safe_fd own = { 0 };

	if (options->size == 1)
		return lead(member, options, &own);
	if (fork_safe_open(&own, socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)))
		return fail_errno("cannot make a Unix socket");
	if (!bind(own.fd, (struct sockaddr *)&address, length))
		return listen(own.fd, SOMAXCONN) ? fail_errno("cannot listen on a Unix socket") :
						   lead(member, options, &own);
	if (errno != EADDRINUSE)
		return fail_errno("cannot bind a Unix socket");
	if (connect(own.fd, (struct sockaddr *)&address, length))
		return BEGIN_AGAIN;
	return host_message_peer_is_own_user(own.fd) ? follow(member, options, own.fd) :
						       TRY_NEXT_NAME;
}

int host_join(struct host_member *member, const struct options *options)
{
	unsigned int nth = 0;
	int outcome;

	if (options->size > HOST_MOST_RANKS)
		return fail(EINVAL,
			    "without a box a job has at most %d ranks, not %u; set WEIR_ADDR",
			    HOST_MOST_RANKS, options->size);
	while ((outcome = try_name(member, options, nth)) > 0) {
		int err = check_silence(options);

		if (err)
			return err;
		host_leave(member);
		nth += outcome == TRY_NEXT_NAME;
		sleep_ms(1);
	}
	return outcome;
}

void host_leave(struct host_member *member)
{
	host_presence_end(&member->presence, &member->memory);
	host_memory_free(&member->memory);
}
