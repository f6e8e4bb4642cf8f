// SPDX-License-Identifier: MIT
#include "nccl/link.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "common/threads.h"
#include "common/util.h"
#include "nccl/host.h"
#include "nccl/tcp.h"

/* Up to this, copying a message takes less time than waking a thread for it. */
#define MOST_SHORT_BYTES (8U << 10)
/* A shorter piece would not fill one of TCP's batches. */
#define LEAST_PIECE_BYTES (64U << 10)

struct message {
	struct link *link; /* NULL while it is free */
	char *data;
	uint32_t room, size;
	size_t moved;	    /* on the first stream, where the size comes first */
	bool is_dealt;	    /* the first stream is done with it */
	atomic_uint pieces; /* that the threads have yet to move */
};

struct piece {
	struct message *message;
	struct iovec left;
};

/* A message has at most one piece on a stream, so the ring cannot overflow. */
struct stream {
	int fd;
	struct piece ring[NCCL_MOST_REQUESTS];
	atomic_uint dealt;
	unsigned int done;
};

/* The nth has every further stream whose index is n, modulo the number of threads. */
struct mover {
	struct link *link;
	pthread_t thread;
	int wake; /* an eventfd */
};

struct link {
	struct link_shape shape;
	bool sends;
	union socket_address peer;
	struct message ring[NCCL_MOST_REQUESTS];
	unsigned int posted, dealt;
	atomic_int failure; /* a negative errno, which ends the threads */
	struct mover movers[LINK_MOST_THREADS];
	unsigned int mover_count; /* they start with the first long message */
	unsigned int stream_count, next_further;
	struct stream streams[];
};

struct link *link_new(struct link_shape shape, bool sends)
{
	struct link *link =
		calloc(1, sizeof(*link) + (1 + shape.further_streams) * sizeof(*link->streams));

	if (link) {
		link->shape = shape;
		link->sends = sends;
	}
	return link;
}

bool link_add_stream(struct link *link, int fd)
{
	socklen_t length = sizeof(link->peer);

	getpeername(fd, &link->peer.any, &length);
	link->streams[link->stream_count++].fd = fd;
	return link->stream_count > link->shape.further_streams;
}

unsigned int link_streams(const struct link *link)
{
	return link->stream_count;
}

/* Returns how many bytes have moved, which may be none, or a negative errno. */
static ssize_t move(const struct link *link, int fd, struct iovec *parts, size_t count)
{
	const struct msghdr header = { .msg_iov = parts, .msg_iovlen = count };
	const ssize_t moved = link->sends ? sendmsg(fd, &header, MSG_NOSIGNAL) :
					    recv(fd, parts->iov_base, parts->iov_len, 0);

	if (moved < 0)
		return errno == EAGAIN ? 0 : -errno;
	return moved ?: -ECONNRESET;
}

/* Returns 1 if a piece has ended, and otherwise 0 or a negative errno. */
static int move_piece(const struct link *link, struct stream *stream)
{
	struct piece *piece = &stream->ring[stream->done % NCCL_MOST_REQUESTS];
	const ssize_t moved = move(link, stream->fd, &piece->left, 1);

	if (moved < 0)
		return (int)moved;
	piece->left.iov_base += moved;
	piece->left.iov_len -= moved;
	if (piece->left.iov_len)
		return 0;
	stream->done++;
	piece->message->pieces--;
	return 1;
}

static void *move_pieces(void *context)
{
	const struct mover *mover = context;
	struct link *link = mover->link;

	while (!link->failure) {
		struct pollfd waits[1 + LINK_MOST_STREAMS] = { { mover->wake, POLLIN, 0 } };
		unsigned int count = 1, ended = 0;
		eventfd_t wakes;

		for (size_t i = 1 + (mover - link->movers); i < link->stream_count;
		     i += link->shape.threads) {
			struct stream *stream = &link->streams[i];
			int result;

			if (stream->done == stream->dealt)
				continue;
			result = move_piece(link, stream);
			if (result < 0)
				link->failure = result;
			ended += result != 0;
			waits[count++] =
				(struct pollfd){ stream->fd, link->sends ? POLLOUT : POLLIN, 0 };
		}
		if (!ended && poll(waits, count, -1) > 0 && waits[0].revents)
			eventfd_read(mover->wake, &wakes);
	}
	return NULL;
}

static int start_movers(struct link *link)
{
	for (; link->mover_count < link->shape.threads; link->mover_count++) {
		struct mover *mover = &link->movers[link->mover_count];
		int err;

		*mover = (struct mover){ link, .wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
		if (mover->wake < 0)
			return -errno;
		err = thread_start(&mover->thread, "weir-nccl", move_pieces, mover);
		if (err) {
			close(mover->wake);
			return err;
		}
	}
	return 0;
}

static int deal_pieces(struct link *link, struct message *message)
{
	const unsigned int further = link->stream_count - 1;
	const size_t most = MAX(howmany(message->size, further), LEAST_PIECE_BYTES);
	unsigned int to_wake = 0;
	int err = start_movers(link);

	if (err)
		return err;
	for (size_t at = 0; at < message->size; at += most) {
		struct stream *stream = &link->streams[1 + link->next_further];

		stream->ring[stream->dealt % NCCL_MOST_REQUESTS] =
			(struct piece){ message,
					{ message->data + at, MIN(message->size - at, most) } };
		message->pieces++;
		stream->dealt++;
		to_wake |= 1U << link->next_further % link->shape.threads;
		link->next_further = (link->next_further + 1) % further;
	}
	for (; to_wake; to_wake &= to_wake - 1)
		eventfd_write(link->movers[__builtin_ctz(to_wake)].wake, 1);
	return 0;
}

static bool has_pieces(const struct link *link, const struct message *message)
{
	return link->shape.threads && message->size > MOST_SHORT_BYTES;
}

/*
 * Moves the message's part of the first stream. -EINPROGRESS if that has no room or no bytes.
 * A short message goes with its size, in one packet. A long one is written and read just as NCCL's
 * own sockets do it, so that TCP paces both alike on any network.
 */
static int move_first(struct link *link, struct message *message)
{
	const size_t head = sizeof(message->size);

	for (;;) {
		const size_t bytes = has_pieces(link, message) ? 0 : message->size;
		const size_t in_head = MIN(message->moved, head),
			     in_data = message->moved - in_head;
		struct iovec parts[] = { { (char *)&message->size + in_head, head - in_head },
					 { message->data + in_data, bytes - in_data } };
		const bool has_size = in_head == head;
		ssize_t moved;

		if (has_size && message->size > message->room)
			return -EMSGSIZE;
		if (has_size && in_data == bytes)
			return 0;
		moved = move(link, link->streams[0].fd, parts + has_size,
			     has_size || bytes > MOST_SHORT_BYTES ? 1 : 2);
		if (moved <= 0)
			return (int)moved ?: -EINPROGRESS;
		message->moved += moved;
	}
}

/*
 * With threads it goes on past the wanted message, to keep them all busy. Without, copying later
 * ones would only delay the news of this one.
 */
static int advance(struct link *link, const struct message *wanted)
{
	while (link->dealt != link->posted && (link->shape.threads || !wanted->is_dealt)) {
		struct message *message = &link->ring[link->dealt % NCCL_MOST_REQUESTS];
		int err = move_first(link, message);

		if (!err && has_pieces(link, message))
			err = deal_pieces(link, message);
		if (err)
			return err == -EINPROGRESS ? 0 : err;
		message->is_dealt = true;
		link->dealt++;
	}
	return 0;
}

struct message *link_post(struct link *link, void *data, uint32_t size)
{
	struct message *message = &link->ring[link->posted % NCCL_MOST_REQUESTS];

	if (message->link)
		return NULL;
	*message = (struct message){ .link = link, .data = data, .room = size, .size = size };
	link->posted++;
	return message;
}

static int explain(const struct link *link, int err)
{
	const struct message *message = &link->ring[link->dealt % NCCL_MOST_REQUESTS];

	if (err == -EMSGSIZE)
		return fail(
			EINVAL,
			"%s has sent %u bytes where at most %u were expected; the ranks differ in their calls, or in settings such as NCCL_ALGO and NCCL_PROTO",
			socket_address_text(&link->peer).text, message->size, message->room);
	return fail(-err, "cannot %s %s: %s", link->sends ? "send to" : "receive from",
		    socket_address_text(&link->peer).text, strerror(-err));
}

int link_test(struct message *message, uint32_t *size)
{
	struct link *link = message->link;
	/*
	 * An error on the first stream may be a later message's, so it stops no thread. The test of
	 * that message meets it again.
	 */
	const int failure = link->failure, err = failure ?: advance(link, message);

	if (message->is_dealt && !message->pieces) {
		*size = message->size;
		message->link = NULL;
		return 0;
	}
	return failure || (err && !message->is_dealt) ? explain(link, err) : -EINPROGRESS;
}

static void stop_movers(struct link *link)
{
	link->failure = -ECANCELED;
	while (link->mover_count) {
		const struct mover *mover = &link->movers[--link->mover_count];

		eventfd_write(mover->wake, 1);
		pthread_join(mover->thread, NULL);
		close(mover->wake);
	}
}

void link_cancel(struct link *link)
{
	for (size_t i = 0; i < NCCL_MOST_REQUESTS; i++)
		if (link->ring[i].link)
			stop_movers(link);
}

void link_free(struct link *link)
{
	if (!link)
		return;
	stop_movers(link);
	for (unsigned int i = 0; i < link->stream_count; i++)
		close(link->streams[i].fd);
	free(link);
}
