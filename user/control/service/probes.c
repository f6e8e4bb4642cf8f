// SPDX-License-Identifier: MIT
#include "control/service/probes.h"

#include <poll.h>
#include <sched.h>

#include "common/address.h"
#include "common/error.h"
#include "common/util.h"
#include "control/sys/control_socket.h"
#include "rpc_wire.h"

/* Probes to a host that is gone wait here for ARP, and must leave room for all the others. */
#define SOCKET_BYTES (8 << 20)

#define MEMCACHED_FRAME	    8
#define DNS_HEADER	    12
#define DNS_IS_RESPONSE	    0x80
#define DNS_WANTS_RECURSION 0x01
#define DNS_RCODE	    0x0f
#define DNS_NO_ERROR	    0
#define DNS_SERVER_FAILURE  2

/* PROXY version 2 with the command LOCAL, which is how a proxy speaks for itself. */
static const __u8 proxy_local[] = { '\r', '\n', '\r', '\n', 0,	  '\r', '\n', 'Q',
				    'U',  'I',	'T',  '\n', 0x20, 0,	0,    0 };
static const char memcached_probe[] = "\0\0\0\0\0\1\0\0version\r\n";
/* Asks for the root's NS records. Without recursion, any server answers or refuses that at once. */
static const __u8 dns_probe[] = { 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 1 };

static void enlarge(int fd, int forced, int limited)
{
	const int bytes = SOCKET_BYTES;

	if (setsockopt(fd, SOL_SOCKET, forced, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, limited, &bytes, sizeof(bytes));
}

int probe_sockets_open(struct probe_sockets *sockets)
{
	*sockets = (struct probe_sockets){ { -1, -1 } };
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		int fd = control_socket_open(ipv6 ? AF_INET6 : AF_INET, 0);

		if (fd < 0)
			return ipv6 && fd == -EAFNOSUPPORT ? 0 : fd;
		enlarge(fd, SO_SNDBUFFORCE, SO_SNDBUF);
		enlarge(fd, SO_RCVBUFFORCE, SO_RCVBUF);
		sockets->fds[ipv6] = fd;
	}
	return 0;
}

void probe_sockets_close(struct probe_sockets *sockets)
{
	close_fd(&sockets->fds[0]);
	close_fd(&sockets->fds[1]);
}

void probe_sockets_wait(const struct probe_sockets *sockets, __u64 ns)
{
	struct pollfd watched[] = { { sockets->fds[0], POLLIN, 0 },
				    { sockets->fds[1], POLLIN, 0 } };
	const struct timespec wait = to_timespec(ns);

	ppoll(watched, ARRAY_SIZE(watched), &wait, NULL);
}

bool probe_aim(struct probe *probe, const struct weir_service *service,
	       const struct weir_queue *queue)
{
	*probe = (struct probe){ .protocol = service->protocol,
				 .path = queue->path,
				 .cpu = WEIR_ANY_CPU };
	if (queue->kind == WEIR_QUEUE_REMOTE) {
		probe->proxied = service->client_address == WEIR_CLIENT_PROXY;
		return queue->path.ifindex;
	}
	if (queue->kind == WEIR_QUEUE_RECEIVE)
		probe->path.peer = service->listen;
	/* Among sockets that share a port, weir_select takes the one of the sender's CPU. */
	if (queue->kind == WEIR_QUEUE_REUSEPORT)
		probe->cpu = queue->cpu;
	probe->path.local.addr = probe->path.peer.addr;
	return !service->address_absent;
}

static size_t write_memcached(const struct probe *probe, __u8 *bytes)
{
	memcpy(bytes, memcached_probe, sizeof(memcached_probe));
	memcpy(bytes, &probe->id, sizeof(probe->id));
	return sizeof(memcached_probe) - 1;
}

static bool starts_with_id(const struct probe *probe, const struct probe_echo *echo)
{
	return echo->length >= sizeof(probe->id) &&
	       !memcmp(echo->bytes, &probe->id, sizeof(probe->id));
}

static enum probe_outcome read_memcached(const struct probe *probe, const struct probe_echo *echo)
{
	static const char failure[] = "SERVER_ERROR";

	if (!starts_with_id(probe, echo))
		return PROBE_UNANSWERED;
	if (echo->length >= MEMCACHED_FRAME + strlen(failure) &&
	    !memcmp(echo->bytes + MEMCACHED_FRAME, failure, strlen(failure)))
		return PROBE_FAILED;
	return PROBE_ANSWERED;
}

static size_t write_dns(const struct probe *probe, __u8 *bytes)
{
	memcpy(bytes, dns_probe, sizeof(dns_probe));
	memcpy(bytes, &probe->id, sizeof(probe->id));
	bytes[2] = probe->recurse ? DNS_WANTS_RECURSION : 0;
	return sizeof(dns_probe);
}

static enum probe_outcome read_dns(const struct probe *probe, const struct probe_echo *echo)
{
	if (!starts_with_id(probe, echo) || echo->length < DNS_HEADER ||
	    !(echo->bytes[2] & DNS_IS_RESPONSE))
		return PROBE_UNANSWERED;
	if ((echo->bytes[3] & DNS_RCODE) == DNS_SERVER_FAILURE)
		return PROBE_FAILED;
	return (echo->bytes[3] & DNS_RCODE) == DNS_NO_ERROR ? PROBE_ANSWERED : PROBE_DECLINED;
}

static size_t write_rpc(const struct probe *probe, __u8 *bytes)
{
	const struct weir_rpc_hdr hdr = { .magic = WEIR_RPC_MAGIC,
					  .flags = WEIR_RPC_PROBE_FLAGS,
					  .id = htonl(probe->id),
					  .parts = 1 };

	memcpy(bytes, &hdr, sizeof(hdr));
	return sizeof(hdr);
}

static enum probe_outcome read_rpc(const struct probe *probe, const struct probe_echo *echo)
{
	struct weir_rpc_hdr hdr;

	memcpy(&hdr, echo->bytes, sizeof(hdr));
	return echo->length >= sizeof(hdr) && hdr.id == htonl(probe->id) ? PROBE_ANSWERED :
									   PROBE_UNANSWERED;
}

/* A protocol with no row is sent an empty datagram, and any datagram counts as its answer. */
static const struct probe_format {
	size_t (*write)(const struct probe *probe, __u8 *bytes); /* returns the length */
	enum probe_outcome (*read)(const struct probe *probe, const struct probe_echo *echo);
} formats[] = {
	[WEIR_PROTOCOL_MEMCACHED] = { write_memcached, read_memcached },
	[WEIR_PROTOCOL_DNS] = { write_dns, read_dns },
	[WEIR_PROTOCOL_WEIR] = { write_rpc, read_rpc },
};

static const struct probe_format *format_of(const struct probe *probe)
{
	return probe->protocol < ARRAY_SIZE(formats) && formats[probe->protocol].write ?
		       &formats[probe->protocol] :
		       NULL;
}

static bool move_to(unsigned int cpu, cpu_set_t *before)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	return !sched_getaffinity(0, sizeof(*before), before) &&
	       !sched_setaffinity(0, sizeof(only), &only);
}

bool probe_send(const struct probe_sockets *sockets, const struct probe *probe)
{
	size_t length = probe->proxied ? sizeof(proxy_local) : 0;
	bool moves = probe->cpu != WEIR_ANY_CPU;
	cpu_set_t before;
	__u8 bytes[64];

	memcpy(bytes, proxy_local, length);
	if (format_of(probe))
		length += format_of(probe)->write(probe, bytes + length);
	if (moves && !move_to(probe->cpu, &before))
		return false;
	control_socket_send(sockets->fds[addr_family(&probe->path.peer.addr) == AF_INET6], bytes,
			    length, &probe->path);
	if (moves)
		sched_setaffinity(0, sizeof(before), &before);
	return true;
}

static bool receive_from(int fd, struct probe_echo *echo)
{
	struct weir_path path;
	ssize_t length;

	echo->length = 0;
	echo->error = control_socket_receive_error(fd, &echo->peer);
	if (echo->error)
		return true;
	length = control_socket_receive(fd, echo->bytes, sizeof(echo->bytes), &path);
	if (length < 0)
		return false;
	echo->length = length;
	echo->peer = path.peer;
	return true;
}

bool probe_receive(const struct probe_sockets *sockets, struct probe_echo *echo)
{
	return receive_from(sockets->fds[0], echo) || receive_from(sockets->fds[1], echo);
}

enum probe_outcome probe_read(const struct probe *probe, const struct probe_echo *echo)
{
	if (!endpoint_equal(&echo->peer, &probe->path.peer) || echo->error == EMSGSIZE)
		return PROBE_UNANSWERED;
	if (echo->error)
		return echo->error == ECONNREFUSED ? PROBE_REFUSED : PROBE_UNREACHABLE;
	return format_of(probe) ? format_of(probe)->read(probe, echo) : PROBE_ANSWERED;
}
