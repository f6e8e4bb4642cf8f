// SPDX-License-Identifier: MIT
#include "nccl/agree.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "common/util.h"
#include "nccl/host.h"

/* NCCL has just brought the ranks together, so this passes only if one cannot be reached. */
#define MEETING_NS (60 * NS_PER_S)
/* With the kernel's nine probes, a host that has vanished is noticed within a minute. */
#define KEEPALIVE_S 5

struct outcome {
	int32_t err, rank;
	char text[ERROR_LEN];
};

/* From here on there is no deadline, since one could pass on some ranks and not on others. */
static void make_blocking(int fd)
{
	const int on = 1, seconds = KEEPALIVE_S;

	fcntl(fd, F_SETFL, 0);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
}

static bool waits_on(int result, uint64_t deadline)
{
	if (result != -EINPROGRESS || now_ns() > deadline)
		return false;
	sleep_ms(1);
	return true;
}

static int gather_others(struct listener *listener, int size, uint64_t deadline)
{
	int err = listener_expect(listener, size - 1);

	if (err)
		return err;
	while (waits_on(err = listener_gather(listener), deadline))
		;
	for (unsigned int i = 0; i < listener->count; i++) {
		if (listener->streams[i] >= 0)
			make_blocking(listener->streams[i]);
		else if (err == -EINPROGRESS)
			return fail(ETIMEDOUT, "node %u has not connected to node 0, at %s", i + 1,
				    socket_address_text(&listener->invitation.address).text);
	}
	return err;
}

int agreement_open(struct agreement *agreement, struct listener *own, const struct device *device,
		   const struct invitation *first, int rank, int size)
{
	const uint64_t deadline = now_ns() + MEETING_NS;
	struct dialer dialer = { 0 };
	int fd;

	*agreement = (struct agreement){ rank ? NULL : own, -1, rank };
	if (!rank)
		return gather_others(own, size, deadline);
	while (waits_on(fd = dialer_dial(&dialer, device, first, rank - 1), deadline))
		;
	dialer_close(&dialer);
	if (fd == -EINPROGRESS)
		return fail(ETIMEDOUT, "node 0 does not answer at %s",
			    socket_address_text(&first->address).text);
	if (fd < 0)
		return fd;
	make_blocking(fd);
	agreement->fd = fd;
	return 0;
}

/* A stream that fails here fails in the next hear() too, or else its rank is gone. */
static void tell(int fd, const struct outcome *outcome)
{
	TEMP_FAILURE_RETRY(send(fd, outcome, sizeof(*outcome), MSG_NOSIGNAL));
}

static struct outcome hear(int fd, int rank)
{
	struct outcome outcome;
	ssize_t length;

	for (size_t got = 0; got < sizeof(outcome); got += length) {
		length = TEMP_FAILURE_RETRY(
			recv(fd, (char *)&outcome + got, sizeof(outcome) - got, 0));
		if (length <= 0)
			return (struct outcome){ -ECONNRESET, rank, "it has given up or died" };
	}
	outcome.text[sizeof(outcome.text) - 1] = '\0';
	return outcome;
}

static struct outcome decide(const struct listener *listener, struct outcome verdict)
{
	for (unsigned int i = 0; i < listener->count; i++) {
		const struct outcome other = hear(listener->streams[i], (int)i + 1);

		/* When one rank cannot join, the others time out, which says less. */
		if (other.err &&
		    (!verdict.err || (verdict.err == -ETIMEDOUT && other.err != -ETIMEDOUT)))
			verdict = other;
	}
	for (unsigned int i = 0; i < listener->count; i++)
		tell(listener->streams[i], &verdict);
	return verdict;
}

int agreement_reach(const struct agreement *agreement, int err)
{
	struct outcome outcome = { .err = err, .rank = agreement->rank };

	if (err)
		snprintf(outcome.text, sizeof(outcome.text), "%s", last_error());
	if (agreement->listener) {
		outcome = decide(agreement->listener, outcome);
	} else {
		tell(agreement->fd, &outcome);
		outcome = hear(agreement->fd, 0);
	}
	return outcome.err ? fail(-outcome.err, "node %d: %s", outcome.rank, outcome.text) : 0;
}

void agreement_close(const struct agreement *agreement)
{
	close_fd(&agreement->fd);
}
