// SPDX-License-Identifier: MIT
/*
 * Stands in for NCCL's proxy at one end of a network plugin's connections. The steps:
 *
 *   devices                     initialises the plugin, and lists its devices
 *   listen:NAME, accept         make the connection on which it receives
 *   connect:NAME                makes the one on which it sends
 *   send:COUNT:BYTES[:vary]     with vary, the sizes go up to BYTES, and the bytes are checked
 *   receive:COUNT:BYTES[:vary]  gives the rate
 *   ping:COUNT:BYTES            sends, and waits for the message of a pong; gives the time
 *   pong:COUNT:BYTES
 */
#include <sys/mman.h>

#include "tools/nccl.h"

#define SLOT_BYTES   (1UL << 20)
#define BUFFER_BYTES (NCCL_STEPS * SLOT_BYTES)
/* What the proxy leaves in a request when it does not need to hear of the receive's end. */
#define OPTIONAL_COMPLETION ((void *)1)

static const struct nccl_net *plugin;
static void *listener;
static struct end {
	void *comm, *region;
	char *buffer;
} sender, receiver;

struct flow {
	struct end *end;
	size_t count, bytes;
	bool varies;
};

static enum nccl_result initialise(void)
{
	static bool is_ready;
	const enum nccl_result result = is_ready ? NCCL_SUCCESS : plugin->init(keep_warning);

	is_ready = !result;
	return result;
}

static void list_devices(void)
{
	struct nccl_properties properties;
	int count;

	if (has_failed(initialise()))
		return;
	CHECK(!plugin->devices(&count));
	printf("ok");
	for (int device = 0; device < count; device++) {
		CHECK(!plugin->get_properties(device, &properties));
		CHECK(properties.memory_kinds == NCCL_HOST_MEMORY && properties.mbit_per_s > 0);
		CHECK(properties.most_grouped_receives == 1 && !properties.offload_kind);
		printf(" %s", properties.name);
	}
	report(0, "\n");
}

static void listen_as(const char *name)
{
	char handle[NCCL_HANDLE_BYTES] = { 0 };

	CHECK(!initialise() && !plugin->listen(0, handle, &listener));
	publish_handle(name, 0, handle);
	report(0, "ok\n");
}

/* With a name it connects, and otherwise it accepts. Either is tried until it gives a connection.
 */
static void establish(struct end *end, const char *name)
{
	char handle[NCCL_HANDLE_BYTES];
	void *offload = NULL;

	CHECK(!initialise());
	if (name)
		await_handle(name, 0, handle);
	for (end->comm = NULL; !end->comm; sleep_ms(1))
		if (has_failed(name ? plugin->connect(0, handle, &end->comm, &offload) :
				      plugin->accept(listener, &end->comm, &offload)))
			return;
	CHECK(!offload && (name || !plugin->close_listen(listener)));
	end->buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);
	CHECK(!plugin->reg_mr(end->comm, end->buffer, BUFFER_BYTES, NCCL_HOST_MEMORY,
			      &end->region));
	report(0, "ok\n");
}

static void close_end(struct end *end)
{
	if (!end->comm)
		return;
	CHECK(!plugin->dereg_mr(end->comm, end->region) && !munmap(end->buffer, BUFFER_BYTES));
	CHECK(!(end == &sender ? plugin->close_send : plugin->close_recv)(end->comm));
	end->comm = NULL;
}

/* They are of every magnitude, and some are empty. */
static int size_of(const struct flow *flow, size_t message)
{
	const uint64_t draw = vectors_mix(message);

	return (int)(flow->varies ? draw % (flow->bytes + 1) >> (draw >> 32) % 24 : flow->bytes);
}

static char *slot_of(const struct flow *flow, size_t message)
{
	return flow->end->buffer + message % NCCL_STEPS * SLOT_BYTES;
}

static char byte_at(size_t message, size_t offset)
{
	return (char)(message + offset + offset / 251);
}

static enum nccl_result post(const struct flow *flow, size_t message, void **request)
{
	void *data = slot_of(flow, message);
	int room = (int)flow->bytes, tag = 0;

	if (flow->end == &receiver) {
		*request = OPTIONAL_COMPLETION;
		return plugin->irecv(receiver.comm, 1, &data, &room, &tag, &receiver.region,
				     request);
	}
	for (int i = 0, size = size_of(flow, message); flow->varies && i < size; i++)
		((char *)data)[i] = byte_at(message, i);
	return plugin->isend(sender.comm, data, size_of(flow, message), tag, sender.region,
			     request);
}

static enum nccl_result run_flow(const struct flow *flow)
{
	enum nccl_result result = NCCL_SUCCESS;
	void *requests[NCCL_STEPS];

	for (size_t posted = 0, finished = 0; !result && finished < flow->count;) {
		int done, size = -1;

		if (posted < MIN(flow->count, finished + NCCL_STEPS)) {
			result = post(flow, posted, &requests[posted % NCCL_STEPS]);
			posted += requests[posted % NCCL_STEPS] != NULL;
			continue;
		}
		result = plugin->test(requests[finished % NCCL_STEPS], &done, &size);
		if (result || !done) {
			sched_yield();
			continue;
		}
		CHECK(size == size_of(flow, finished));
		for (int i = 0; flow->varies && i < size; i++)
			CHECK(slot_of(flow, finished)[i] == byte_at(finished, i));
		finished++;
	}
	return result;
}

static void stream(struct end *end, char **fields)
{
	const struct flow flow = { end, number(fields[1], 1), number(fields[2], 0), fields[3] };
	const uint64_t start = now_ns();

	if (!has_failed(run_flow(&flow)))
		report(0, "{\"gbit_s\": %f}\n",
		       8.0 * (double)(flow.count * flow.bytes) / (double)(now_ns() - start));
}

static void bounce(struct end *first, struct end *second, char **fields)
{
	const size_t count = number(fields[1], 1), bytes = number(fields[2], 0);
	const uint64_t start = now_ns();

	for (size_t i = 0; i < count; i++)
		CHECK(!run_flow(&(struct flow){ first, 1, bytes, false }) &&
		      !run_flow(&(struct flow){ second, 1, bytes, false }));
	report(0, "{\"round_trip_us\": %f}\n",
	       (double)(now_ns() - start) / NS_PER_US / (double)count);
}

static void run_step(const char *name, char **fields)
{
	if (!strcmp(name, "devices"))
		list_devices();
	else if (!strcmp(name, "listen"))
		listen_as(fields[1]);
	else if (!strcmp(name, "accept"))
		establish(&receiver, NULL);
	else if (!strcmp(name, "connect"))
		establish(&sender, fields[1]);
	else if (!strcmp(name, "send"))
		stream(&sender, fields);
	else if (!strcmp(name, "receive"))
		stream(&receiver, fields);
	else if (!strcmp(name, "ping"))
		bounce(&sender, &receiver, fields);
	else if (!strcmp(name, "pong"))
		bounce(&receiver, &sender, fields);
	else
		CHECK(!"a known step");
}

int main(int argc, char **argv)
{
	plugin = load_table("ncclNetPlugin_v8");
	run_steps(argc, argv, run_step);
	close_end(&sender);
	close_end(&receiver);
	return 0;
}
