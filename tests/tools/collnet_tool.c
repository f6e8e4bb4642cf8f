// SPDX-License-Identifier: MIT
/*
 * Stands in for one node of NCCL, and makes the calls that its proxy makes to a CollNet plugin, in
 * the same order. The node is RANK of WORLD_SIZE. The handles begin with that of the node
 * FIRST_HEAD, as if its head had the lowest of NCCL's ranks. These steps act on the group that is
 * current:
 *
 *   open:NAME[:DEVICE]                     listens and connects. The new group becomes current
 *   use:INDEX                              makes an earlier one current
 *   support                                which types and operations the plugin takes
 *   allreduce:TYPE:OP:BYTES:CHUNK:CHANNELS these three check the result, and give its hash
 *   scatter:TYPE:OP:BYTES:CHUNK:CHANNELS   BYTES are those of one node's part
 *   gather:TYPE:OP:BYTES:CHUNK:CHANNELS
 *   direct:TYPE:OP:BYTES                   the same allreduce by libweir, without the plugin
 *   time:TYPE:CALLS:CHUNK:CHANNELS         times calls of a chunk for each channel
 *   post                                   starts a call, and does not wait for it
 *   close                                  as NCCL does, whether or not calls are in flight
 *
 * TYPE and OP are NCCL's numbers.
 */
#include <sys/mman.h>

#include "tools/nccl.h"

#define MOST_GROUPS   8
#define MOST_NODES    16
#define MOST_CHANNELS 16
/* The proxy makes one call for the chunks of so many channels. */
#define CALL_CHANNELS 8
#define SLOT_BYTES    (256UL << 10)
#define STEP_BYTES    (MOST_CHANNELS * SLOT_BYTES)
/* NCCL stages all in one buffer: first each step's input, and then each step's output. */
#define BUFFER_BYTES (2UL * NCCL_STEPS * STEP_BYTES)
/* NCCL 2.30 asks about these many. */
#define ASKED_TYPES 12
#define ASKED_OPS   4
/* Real nodes have a core for the proxy to spin on. These share theirs with the whole testbed. */
#define IDLE_NS (500 * NS_PER_US)

static const struct nccl_collnet *plugin;
static unsigned int rank, size, opened;
static struct group {
	void *comm, *regions[2];
	char *buffer;
} groups[MOST_GROUPS], *group;

struct operation {
	enum weir_collective collective;
	enum nccl_type type;
	enum nccl_op op;
	size_t part, bytes; /* of one node's part, and of the whole vector */
	size_t chunk, channels;
	struct buffers
		buffers; /* the GPU's memory; without any, the staged bytes stay as they are */
};

/* One call: where it is staged, its window of the vector, and this node's part of that. */
struct window {
	char *in, *out;
	size_t start, bytes, staged, own_start, own_bytes;
};

static size_t calls_in_step(const struct operation *operation)
{
	return howmany(operation->channels, CALL_CHANNELS);
}

static struct window window_of(const struct operation *operation, size_t call)
{
	const size_t step = call / calls_in_step(operation), own = rank * operation->part;
	const size_t channel = call % calls_in_step(operation) * CALL_CHANNELS;
	struct window window = {
		.in = group->buffer + step % NCCL_STEPS * STEP_BYTES + channel * operation->chunk,
		.start = MIN((step * operation->channels + channel) * operation->chunk,
			     operation->bytes),
		.staged = MIN(operation->channels - channel, CALL_CHANNELS) * operation->chunk,
	};
	const size_t end = MIN(window.start + window.staged, operation->bytes);

	window.out = window.in + BUFFER_BYTES / 2;
	window.bytes = end - window.start;
	window.own_start = MIN(MAX(window.start, own), own + operation->part) - own;
	window.own_bytes = MIN(MAX(end, own), own + operation->part) - own - window.own_start;
	return window;
}

/* An allreduce is of whole chunks, whose ends hold anything. Here it is floats' largest values. */
static enum nccl_result start_call(const struct operation *operation, struct window window,
				   void **request)
{
	const char *in = operation->buffers.in;
	const size_t width = vectors_width(weir_types[operation->type]);
	void **regions = group->regions;

	*request = NULL;
	if (operation->collective == WEIR_COLLECTIVE_ALLREDUCE) {
		if (in)
			memcpy(memset(window.in, 0x7b, window.staged), in + window.start,
			       window.bytes);
		return plugin->iallreduce(group->comm, window.in, window.out,
					  (int)(window.staged / width), operation->type,
					  operation->op, regions[1], regions[0], request);
	}
	if (!window.bytes)
		return NCCL_SUCCESS;
	if (operation->collective == WEIR_COLLECTIVE_ALLGATHER)
		return plugin->iallgather(
			group->comm, memcpy(window.in, in + window.own_start, window.own_bytes), 1,
			&(struct nccl_segment){ regions[0], window.out, window.bytes },
			operation->part, window.start, window.bytes, regions[1], request);
	memcpy(window.in, in + window.start, window.bytes);
	return plugin->ireducescatter(group->comm, 1,
				      &(struct nccl_segment){ regions[1], window.in, window.bytes },
				      window.out, operation->part, window.start, window.bytes,
				      operation->type, operation->op, regions[0], request);
}

static void take_result(const struct operation *operation, struct window window)
{
	char *out = operation->buffers.out;

	if (out && operation->collective == WEIR_COLLECTIVE_REDUCE_SCATTER)
		memcpy(out + window.own_start, window.out, window.own_bytes);
	else if (out)
		memcpy(out + window.start, window.out, window.bytes);
}

/* Calls start in order, up to NCCL_STEPS steps ahead. Each set of channels tests its oldest. */
static enum nccl_result run_proxy(const struct operation *operation)
{
	CHECK(operation->chunk && operation->chunk <= SLOT_BYTES);
	CHECK(operation->channels && operation->channels <= MOST_CHANNELS);

	const size_t sets = calls_in_step(operation), most = sets * NCCL_STEPS;
	const size_t calls =
		howmany(operation->bytes, operation->chunk * operation->channels) * sets;
	size_t steps_done[MOST_CHANNELS / CALL_CHANNELS] = { 0 }, started = 0, finished = 0;
	void *requests[MOST_CHANNELS / CALL_CHANNELS * NCCL_STEPS];
	enum nccl_result result = NCCL_SUCCESS;

	while (!result && finished < calls) {
		const size_t before = started + finished;

		if (started < calls && started / sets < steps_done[started % sets] + NCCL_STEPS) {
			result = start_call(operation, window_of(operation, started),
					    &requests[started % most]);
			started++;
		}
		for (size_t set = sets; !result && set--;) {
			const size_t call = steps_done[set] * sets + set;
			int done = call < started, bytes;

			if (done && requests[call % most])
				result = plugin->test(requests[call % most], &done, &bytes);
			if (result || !done)
				continue;
			take_result(operation, window_of(operation, call));
			steps_done[set]++;
			finished++;
		}
		if (started + finished == before)
			nanosleep(&(struct timespec){ 0, IDLE_NS }, NULL);
	}
	return result;
}

static void run_collective(const char *name, char **fields)
{
	const struct vectors vectors = vectors_of_step(name, fields, size);
	const size_t part = number(fields[3], 0);
	struct operation operation = {
		vectors.collective,
		number(fields[1], 0),
		number(fields[2], 0),
		part,
		vectors.collective == WEIR_COLLECTIVE_ALLREDUCE ? part : part * size,
		number(fields[4], 0),
		number(fields[5], 1),
		vectors_prepare(&vectors, rank, false),
	};

	if (!has_failed(run_proxy(&operation)))
		report_result(&vectors, rank, &operation.buffers);
	vectors_release(&operation.buffers);
}

static void run_directly(char **fields)
{
	const struct vectors vectors = vectors_of_step("allreduce", fields, size);
	struct buffers buffers = vectors_prepare(&vectors, rank, false);
	static struct weir_comm *comm;

	CHECK(comm || !open_comm(&comm));
	CHECK(!weir_comm_set_precision(comm, WEIR_PRECISION_LEVEL));
	CHECK(!weir_allreduce(comm, buffers.in, buffers.out, vectors.count, vectors.type,
			      vectors.op));
	report_result(&vectors, rank, &buffers);
	vectors_release(&buffers);
}

static void wait_for_all(void)
{
	CHECK(!run_proxy(&(struct operation){ WEIR_COLLECTIVE_ALLREDUCE, NCCL_U8, NCCL_SUM,
					      .bytes = 1, .chunk = 1, .channels = 1 }));
}

/* A first run stages values like gradients for every step, and so leaves the others only to sum. */
static void time_calls(char **fields)
{
	struct operation operation = { WEIR_COLLECTIVE_ALLREDUCE, number(fields[1], 0), NCCL_SUM,
				       .chunk = number(fields[3], 0),
				       .channels = number(fields[4], 1) };
	const size_t step_bytes = operation.chunk * operation.channels;
	struct vectors vectors = { .seed = 1, .type = weir_types[operation.type], .size = size };
	uint64_t start;

	operation.bytes = NCCL_STEPS * step_bytes;
	vectors.count = operation.bytes / vectors_width(vectors.type);
	operation.buffers = vectors_prepare(&vectors, rank, false);
	CHECK(!run_proxy(&operation));
	vectors_release(&operation.buffers);
	operation.buffers = (struct buffers){ 0 };
	operation.bytes = number(fields[2], 0) * step_bytes;
	wait_for_all();
	start = now_ns();
	CHECK(!run_proxy(&operation));
	report(0, "{\"mbit_s\": %f}\n", 8e3 * (double)operation.bytes / (double)(now_ns() - start));
	/* Preparing the next step would take the CPUs from the nodes that are still being timed. */
	wait_for_all();
}

/* The receiving side registers the buffer, and then the sending side does. */
static void open_group(const char *name, int device)
{
	char handles[MOST_NODES][NCCL_HANDLE_BYTES];
	void *pointers[MOST_NODES], *listener, *comm = NULL;

	CHECK(size <= MOST_NODES && opened < MOST_GROUPS);
	CHECK(!plugin->listen(device, handles[rank], &listener));
	publish_handle(name, rank, handles[rank]);
	for (unsigned int i = 0; i < size; i++)
		await_handle(name, (number(getenv("FIRST_HEAD"), 0) + i) % size,
			     pointers[i] = handles[i]);
	if (has_failed(plugin->connect(pointers, (int)size, (int)rank, listener, &comm))) {
		CHECK(!comm);
		return;
	}
	CHECK(comm && !plugin->close_listen(listener));
	group = &groups[opened++];
	*group = (struct group){ comm, .buffer = mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE,
						      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) };
	for (size_t side = 0; side < ARRAY_SIZE(group->regions); side++)
		CHECK(!plugin->reg_mr(comm, group->buffer, BUFFER_BYTES, NCCL_HOST_MEMORY,
				      &group->regions[side]));
	report(0, "ok\n");
}

/* The buffer goes before the group does. With a pause between, the test can make that matter. */
static void close_group(bool pauses)
{
	if (group->regions[0])
		CHECK(!plugin->dereg_mr(group->comm, group->regions[0]));
	CHECK(!munmap(group->buffer, BUFFER_BYTES));
	if (pauses)
		pause_after("freed");
	if (group->regions[1])
		CHECK(!plugin->dereg_mr(group->comm, group->regions[1]));
	CHECK(!plugin->close_coll(group->comm));
	report(0, "ok\n");
}

static void post(void)
{
	const struct operation operation = { WEIR_COLLECTIVE_ALLREDUCE, NCCL_I32, NCCL_SUM,
					     .chunk = SLOT_BYTES, .channels = 1 };
	void *request;
	int done;

	if (!has_failed(start_call(&operation, window_of(&operation, 0), &request)) &&
	    !has_failed(plugin->test(request, &done, NULL)))
		report(0, "ok %d\n", done);
}

static void list_support(void)
{
	printf("ok");
	for (int type = 0, supported; type < ASKED_TYPES; type++)
		for (int op = 0; op < ASKED_OPS; op++) {
			CHECK(!plugin->reduce_support(type, op, &supported));
			if (supported)
				printf(" %d:%d", type, op);
		}
	report(0, "\n");
}

static void run_step(const char *name, char **fields)
{
	if (!strcmp(name, "open"))
		open_group(fields[1], (int)number(fields[2], 0));
	else if (!strcmp(name, "use"))
		report(!(group = &groups[number(fields[1], 0)])->comm, "ok\n");
	else if (!strcmp(name, "support"))
		list_support();
	else if (!strcmp(name, "allreduce") || !strcmp(name, "scatter") || !strcmp(name, "gather"))
		run_collective(name, fields);
	else if (!strcmp(name, "direct"))
		run_directly(fields);
	else if (!strcmp(name, "time"))
		time_calls(fields);
	else if (!strcmp(name, "post"))
		post();
	else if (!strcmp(name, "close"))
		close_group(fields[1]);
	else
		CHECK(!"a known step");
}

int main(int argc, char **argv)
{
	const struct nccl_net *net = load_table("ncclNetPlugin_v8");
	struct nccl_properties own, nets;
	int devices, net_devices;

	plugin = load_table("ncclCollNetPlugin_v8");
	rank = number(getenv("RANK"), 0);
	size = number(getenv("WORLD_SIZE"), 1);
	CHECK(!net->init(keep_warning) && !net->devices(&net_devices));
	CHECK(!plugin->init(keep_warning) && !plugin->devices(&devices) && devices == net_devices);
	/* NCCL's topology pairs the two tables' devices by their names. */
	CHECK(!plugin->get_properties(0, &own) && !net->get_properties(0, &nets));
	CHECK(!strcmp(own.name, nets.name) && own.memory_kinds == NCCL_HOST_MEMORY);
	return run_steps(argc, argv, run_step);
}
