// SPDX-License-Identifier: MIT
/*
 * The XDP program, fed by one job's members and by some services' clients and servers. Their
 * packets are changed and sealed again. The jobs whose slots lie on either side, and another
 * service, must never change.
 */
#include "common/ranks.h"
#include "control/service/queues.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"
#include "fuzz/fuzzed_job.h"
#include "support/test_service.h"

#define MOST_PACKETS  32
#define QUEUES	      2 /* of each service */
#define SERVICES      ARRAY_SIZE(protocols)
#define OTHER_SERVICE (SERVICES - 1)
#define OUTSIDE_HOST  101
#define HEADERS	      80
#define SHORTEST      54 /* that a test run takes of IPv6 */
#define TEXT(text)    (text), sizeof(text) - 1

static const struct protocol {
	enum weir_protocol protocol;
	struct weir_field type_at, id_at;
	const char *request;
	size_t length;
} protocols[] = {
	{ WEIR_PROTOCOL_MEMCACHED, { 0 }, { 0, 2 }, TEXT("\0\1\0\0\0\1\0\0get a b c\r\n") },
	{ WEIR_PROTOCOL_MEMCACHED,
	  { 0 },
	  { 0, 2 },
	  TEXT("\0\1\0\0\0\1\0\0\x80\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0k") },
	{ WEIR_PROTOCOL_DNS, { 0 }, { 0, 2 }, TEXT("\0\1\0\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1") },
	{ WEIR_PROTOCOL_WEIR, { 1, 1 }, { 4, 4 }, TEXT("\xe1\1\0\0\0\0\0\1\0\0\0\0\1\0\0\0body") },
	{ WEIR_PROTOCOL_RAW, { 0, 3 }, { 3, 8 }, TEXT("\0\0\1\0\0\0\0\0\0\0\1body") },
	{ WEIR_PROTOCOL_RAW, { 0, 1 }, { 1, 4 }, TEXT("\1\0\0\0\1body") },
};

struct service_snapshot {
	struct weir_service_totals totals;
	struct {
		struct weir_load load;
		struct weir_outlook outlook;
		struct weir_request_table table;
	} queues[QUEUES];
};

static __attribute__((section("__libfuzzer_extra_counters")))
uint8_t outcomes[FUZZED_KINDS + 2 * SERVICES][XDP_REDIRECT + 1][COUNTERS];

static const struct box *box;
static struct fuzzed_job fuzzed;
static struct service_snapshot other_service;

static void add_service(unsigned int index)
{
	struct weir_service config = raw_service(protocols[index].type_at, protocols[index].id_at);
	static struct service service;

	config.name[0] = (char)('a' + index);
	config.protocol = protocols[index].protocol;
	config.listen = box_path(AF_INET, 1, TEST_SERVICE_PORT + index).local;
	assert_ok(service_add(&service, &box->state, &config));
	for (unsigned int i = index * QUEUES; i < (index + 1) * QUEUES; i++)
		queue_create(&service, i, i);
	assert_ok(service_publish(&service));
}

static void copy_other_service(struct service_snapshot *snapshot)
{
	static struct weir_board board;

	assert_ok(map_get(box->state.totals, OTHER_SERVICE, &snapshot->totals));
	assert_ok(map_get(box->state.board, 0, &board));
	for (unsigned int i = 0; i < QUEUES; i++) {
		unsigned int queue = OTHER_SERVICE * QUEUES + i;
		scoped_fd table = inner_open(&box->state, box->state.requests, queue);

		assert_ok(map_get_locked(box->state.loads, queue, &snapshot->queues[i].load));
		assert_ok(map_get(table, 0, &snapshot->queues[i].table));
		snapshot->queues[i].outlook = board.queues[queue];
	}
}

static void set_up(void)
{
	const struct weir_path client = box_path(AF_INET, 1, TEST_SERVICE_PORT + OTHER_SERVICE);
	struct test_frame frame;
	void *state;

	require(!test_service_setup(&state));
	box = fixture.box;
	fuzzed_job_set_up(&fuzzed, box);
	for (unsigned int i = 0; i < SERVICES; i++)
		add_service(i);
	frame_build(&frame, &client, protocols[OTHER_SERVICE].request,
		    protocols[OTHER_SERVICE].length, NULL);
	require(box_run(box, &frame) == XDP_TX);
	copy_other_service(&other_service);
}

static int run_frame(struct test_frame *frame, unsigned int sort)
{
	const struct weir_counters before = box_counters(box);
	size_t length = frame->length;
	int verdict = box_run(box, frame);

	require(verdict >= XDP_DROP && verdict <= XDP_REDIRECT && frame->length == length);
	note_counters(outcomes[sort][verdict], box, &before);
	return verdict;
}

static struct frame_style take_style(struct input *input)
{
	uint64_t choice = input_below(input, 256);

	return (struct frame_style){ .checksum = choice % 4,
				     .options = choice / 4 % 4 * 8,
				     .first_fragment = choice > 250 };
}

static void damage(struct input *input, struct test_frame *frame)
{
	if (input_below(input, 8) != 7)
		return;
	input_patch(input, frame->bytes, MIN(frame->length, HEADERS));
	if (frame->length > SHORTEST)
		frame->length -= input_below(input, frame->length - SHORTEST + 1);
}

/* It passes for a neighbour's member in all ways but one. Returns whether that is its address. */
static bool imitate_neighbour(struct input *input, struct packet *packet)
{
	const struct run *run = &fuzzed.neighbours[input_below(input, 2)].run;
	const struct weir_member *member = &run->members[packet->hdr.seat];

	packet->hdr.job = run->index;
	packet->hdr.epoch = run->job.epoch;
	packet->path = member->path;
	if (input_below(input, 2))
		return false;
	packet->hdr.token = member->token;
	packet->path = box_path(AF_INET, OUTSIDE_HOST, WEIR_PORT);
	return true;
}

static void send_packet(struct input *input, struct packet packet, unsigned int sort)
{
	bool has_token = input_below(input, 4) == 3 && imitate_neighbour(input, &packet);
	const struct frame_style style = take_style(input);
	struct test_frame frame;

	input_patch(input, &packet, 2 * (size_t)WEIR_LINE);
	packet_frame(&frame, &packet, &style);
	if (!has_token)
		damage(input, &frame);
	run_frame(&frame, sort);
}

/* Some of the members send like packets, since only those can complete a round. */
static void send_round(struct input *input, unsigned int sort)
{
	const struct packet packet = fuzzed_job_packet(&fuzzed, input, sort);
	uint64_t silent = input_below(input, 256);

	for_each_rank(rank, fuzzed.job.run.job.members & ~silent)
		send_packet(input, fuzzed_job_packet_of(&fuzzed, packet, rank), sort);
}

/* A damaged port must not make it the other service's own traffic. */
static bool is_for_other_service(const struct test_frame *frame)
{
	const __be16 ports[] = { htons(TEST_SERVICE_PORT + OTHER_SERVICE),
				 htons(TEST_SERVICE_QUEUE_PORT + OTHER_SERVICE * QUEUES),
				 htons(TEST_SERVICE_QUEUE_PORT + OTHER_SERVICE * QUEUES + 1) };

	for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
		if (memmem(frame->bytes, MIN(frame->length, 2 * HEADERS), &ports[i],
			   sizeof(*ports)))
			return true;
	return false;
}

static int send_datagram(struct input *input, struct test_frame *frame, struct frame_view view,
			 unsigned int sort)
{
	const struct frame_style style = take_style(input);
	__u8 payload[WEIR_MAX_FIELD_END] = { 0 };

	memcpy(payload, view.payload, MIN(view.length, sizeof(payload)));
	if (view.length > sizeof(payload) || input_below(input, 2))
		view.length = input_below(input, sizeof(payload));
	input_patch(input, payload, MIN(view.length, WEIR_LINE));
	frame_build(frame, &view.path, payload, view.length, &style);
	damage(input, frame);
	return is_for_other_service(frame) ? XDP_DROP : run_frame(frame, sort);
}

/* If the request reaches a queue, that replies: perhaps to the ports of another service. */
static void send_request(struct input *input, unsigned int index)
{
	struct frame_view view = { .path = box_path(AF_INET, 1, TEST_SERVICE_PORT + index),
				   .payload = (const __u8 *)protocols[index].request,
				   .length = protocols[index].length };
	unsigned int sort = FUZZED_KINDS + 2 * index;
	struct test_frame frame;

	if (send_datagram(input, &frame, view, sort) != XDP_TX || !frame_view(&frame, &view))
		return;
	view.path.local.port ^= input_below(input, 8) << WEIR_TICKET_PORT_BITS;
	send_datagram(input, &frame, view, sort + 1);
}

void fuzz(struct input *input)
{
	static struct service_snapshot now;

	if (!box)
		set_up();
	fuzzed_job_start(&fuzzed, input, BOX_IFINDEX);
	for (int i = 0; i < MOST_PACKETS && input->length; i++) {
		unsigned int sort = input_below(input, FUZZED_KINDS + OTHER_SERVICE);

		if (sort < FUZZED_KINDS)
			send_round(input, sort);
		else
			send_request(input, sort - FUZZED_KINDS);
	}
	require(fuzzed_job_kept_to_itself(&fuzzed));
	copy_other_service(&now);
	require(!memcmp((void *)&now, (void *)&other_service, sizeof(now)));
}
