// SPDX-License-Identifier: MIT
#include "lib/rendezvous/host_message.h"

#include <sodium.h>
#include <stdio.h>

#include "common/descriptor.h"
#include "common/util.h"

/* Raise this with any change to the messages, shm/'s memory or one_host/'s, so builds do not mix.
 */
#define LAYOUT 2

socklen_t host_message_address(const struct options *options, unsigned int nth,
			       struct sockaddr_un *address)
{
	const uint64_t facts[] = { LAYOUT,	    geteuid(),	   options->launch,
				   options->subset, options->size, nth };
	char hex[2 * crypto_generichash_BYTES_MIN + 1];
	unsigned char digest[crypto_generichash_BYTES_MIN];
	crypto_generichash_state hash;

	crypto_generichash_init(&hash, options->key.digest, WEIR_KEY_LEN, sizeof(digest));
	crypto_generichash_update(&hash, (const void *)facts, sizeof(facts));
	crypto_generichash_update(&hash, (const void *)options->job, sizeof(options->job));
	crypto_generichash_update(&hash, (const void *)options->boxes.at,
				  options->boxes.count * sizeof(*options->boxes.at));
	crypto_generichash_final(&hash, digest, sizeof(digest));
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "weir-%s",
			sodium_bin2hex(hex, sizeof(hex), digest, sizeof(digest)));
}

bool host_message_peer_is_own_user(int socket)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) &&
	       peer.uid == geteuid();
}

bool host_message_send(int socket, const struct host_message *message, int fd)
{
	return send_with_fd(socket, message, sizeof(*message), MSG_DONTWAIT, fd) > 0;
}

void host_message_send_report(int socket, unsigned int rank, int err)
{
	struct host_message report = { .kind = HOST_MESSAGE_REPORT, .rank = rank, .err = err };

	snprintf(report.text, sizeof(report.text), "%.*s", (int)sizeof(report.text) - 1,
		 last_error());
	host_message_send(socket, &report, -1);
}

static ssize_t receive(int socket, struct host_message *message, struct fork_safe_fd *fd)
{
	int passed = -1;
	ssize_t length;

	if (!fd)
		return recv(socket, message, sizeof(*message), MSG_DONTWAIT);
	forks_hold();
	length = recv_with_fd(socket, message, sizeof(*message), MSG_DONTWAIT, &passed);
	forks_allow(fork_safe_adopt(fd, passed));
	return length;
}

int host_message_receive(int socket, struct host_message *message, struct fork_safe_fd *fd)
{
	ssize_t length = receive(socket, message, fd);

	/* If the peer closed with messages unread, this error comes before its own last ones. */
	if (length < 0 && errno == ECONNRESET)
		length = receive(socket, message, fd);
	if (length <= 0)
		return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
	if (length != sizeof(*message))
		*message = (struct host_message){ .kind = HOST_MESSAGE_HELLO };
	message->text[sizeof(message->text) - 1] = '\0';
	return 0;
}
