// SPDX-License-Identifier: MIT
#include "support/test_service.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <linux/ipv6.h>

#include "control/datapath/route.h"
#include "control/service/groups.h"
#include "control/service/queues.h"
#include "control/state/inner_maps.h"
#include "control/state/map.h"
#include "memcached_types.h"
#include "plan/service/types.h"

#define ADDRESS_PATIENCE_MS 10000
#define CLIENT_ID	    0x5a

struct test_service fixture;
static struct weir_request_table table;

/* The loopback interface here is the one in the box's own namespace. */
static void add_box_addresses(void)
{
	struct weir_endpoint v4 = box_path(AF_INET, 1, 0).local;
	struct weir_endpoint v6 = box_path(AF_INET6, 1, 0).local;
	struct in6_ifreq request6 = { .ifr6_prefixlen = 128, .ifr6_ifindex = BOX_IFINDEX };
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	scoped_fd fd = socket(AF_INET, SOCK_DGRAM, 0);
	scoped_fd fd6 = socket(AF_INET6, SOCK_DGRAM, 0);
	union socket_address address;

	assert_return_code(ioctl(fd, SIOCSIFFLAGS, &request), errno);
	endpoint_to_socket(&v4, &address);
	request.ifr_addr = address.any;
	assert_return_code(ioctl(fd, SIOCSIFADDR, &request), errno);
	memcpy(&request6.ifr6_addr, &v6.addr, sizeof(v6.addr));
	assert_return_code(ioctl(fd6, SIOCSIFADDR, &request6), errno);
	/* The kernel adds an IPv6 address's route in the background. */
	for (int ms = 0; ms < ADDRESS_PATIENCE_MS && !route_is_local(&v6.addr); ms++)
		sleep_ms(1);
}

/* Each CPU takes its own turns round a group. */
static void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	assert_return_code(sched_setaffinity(0, sizeof(cpus), &cpus), errno);
}

int test_service_setup(void **state)
{

	if (box_setup(state))
		return -1;
	fixture.box = *state;
	*state = &fixture;
	add_box_addresses();
	stay_on_this_cpu();
	return 0;
}

int test_service_teardown(void **state)
{
	*state = (void *)fixture.box;
	return box_teardown(state);
}

struct weir_service raw_service(struct weir_field type_at, struct weir_field id_at)
{
	return (struct weir_service){ .name = "first",
				      .protocol = WEIR_PROTOCOL_RAW,
				      .type_at = type_at,
				      .id_at = id_at,
				      .reply_id_at = id_at };
}

struct weir_service memcached_service(void)
{
	struct weir_service config =
		raw_service((struct weir_field){ 0 }, (struct weir_field){ 0, MEMCACHED_ID_LEN });

	config.protocol = WEIR_PROTOCOL_MEMCACHED;
	return config;
}

void test_service_open(struct weir_service config, int family, unsigned int queues)
{
	if (fixture.family)
		assert_ok(service_delete(&fixture.service));
	fixture.family = family;
	config.listen = client_path(1).local;
	assert_ok(service_add(&fixture.service, &fixture.box->state, &config));
	for (unsigned int i = 0; i < queues; i++)
		queue_create(&fixture.service, i, i);
	publish();
}

void test_service_add_second(struct weir_service config, unsigned int index, unsigned int like)
{
	config.name[0]++;
	config.listen = box_path(fixture.family, 1, TEST_SERVICE_PORT + 1).local;
	assert_ok(service_add(&fixture.second, &fixture.box->state, &config));
	queue_create(&fixture.second, index, like);
	assert_ok(service_publish(&fixture.second));
}

void publish(void)
{
	assert_ok(service_publish(&fixture.service));
}

static const struct service *service_of(const struct weir_path *client)
{
	return client->local.port == TEST_SERVICE_PORT ? &fixture.service : &fixture.second;
}

struct weir_path client_path(unsigned int host)
{
	return box_path(fixture.family, host, TEST_SERVICE_PORT);
}

uint64_t field_get(const void *payload, struct weir_field field)
{
	uint64_t value = 0;

	for (unsigned int i = 0; i < field.length; i++)
		value = value << 8 | ((const __u8 *)payload)[field.offset + i];
	return value;
}

void field_put(void *payload, struct weir_field field, uint64_t value)
{
	for (unsigned int i = field.length; i--; value >>= 8)
		((__u8 *)payload)[field.offset + i] = value;
}

/* The box finishes a deferred checksum, and leaves any other as good or bad as it was. */
static enum checksum_kind checksum_after(const struct frame_style *style)
{
	return !style || style->checksum == CHECKSUM_DEFERRED ? CHECKSUM_VALID : style->checksum;
}

/* A wrong checksum equals the deferred one by chance, once in 65536 random tickets. */
static struct frame_view expect_passed_on(const struct test_frame *frame,
					  const struct weir_path *path,
					  const struct frame_style *style)
{
	enum checksum_kind checksum = checksum_after(style);
	struct frame_view view;

	if (checksum == CHECKSUM_WRONG && frame_view(frame, &view) &&
	    view.checksum == CHECKSUM_DEFERRED)
		checksum = CHECKSUM_DEFERRED;
	return expect_addressed(frame, path, checksum);
}

/* Builds the frame, but never with a wrong checksum that could be taken for another kind. */
static void build(struct test_frame *frame, const struct weir_path *path, const void *payload,
		  size_t length, const struct frame_style *style)
{
	struct frame_view view;

	frame_build(frame, path, payload, length, style);
	while (style && style->checksum == CHECKSUM_WRONG && frame_view(frame, &view) &&
	       view.checksum != CHECKSUM_WRONG)
		frame->bytes[frame->length - length - 1]++;
}

struct forwarded expect_forwarded(const struct weir_path *client, const void *payload,
				  size_t length, const struct frame_style *style)
{
	const struct service *service = service_of(client);
	struct test_frame frame;
	struct frame_view view;
	__u8 wanted[FRAME_MAX];
	struct forwarded request = { .client = *client };

	build(&frame, client, payload, length, style);
	expect_run(fixture.box, &frame, XDP_TX, EVENT(requests));
	expect(frame_view(&frame, &view));
	request.queue = view.path.peer.port - TEST_SERVICE_QUEUE_PORT;
	expect(request.queue < WEIR_MAX_QUEUES && service_owns(service, request.queue));
	request.path = service->queues[request.queue].path;
	request.path.local.port = view.path.local.port;
	expect((request.path.local.port - WEIR_FIRST_TICKET_PORT) >> WEIR_TICKET_PORT_BITS ==
	       service->index);
	request.id = field_get(view.payload, service->config.id_at);

	memcpy(wanted, payload, length);
	field_put(wanted, service->config.id_at, request.id);
	view = expect_passed_on(&frame, &request.path, style);
	expect_payload(&view, wanted, length);
	return request;
}

void expect_returned(const struct forwarded *request, const void *payload, size_t length,
		     const struct frame_style *style)
{
	struct test_frame frame;
	struct frame_view view;
	__u8 reply[FRAME_MAX];

	memcpy(reply, payload, length);
	field_put(reply, service_of(&request->client)->config.reply_id_at, request->id);
	build(&frame, &request->path, reply, length, style);
	expect_run(fixture.box, &frame, XDP_TX, EVENT(replies));
	view = expect_passed_on(&frame, &request->client, style);
	expect_payload(&view, payload, length);
}

void expect_refused(struct weir_path from, const void *payload, size_t length, uint64_t reason)
{
	struct test_frame frame;

	frame_build(&frame, &from, payload, length, NULL);
	/* Padding must not be taken for the bytes that a short payload lacks. */
	memset(frame.bytes + frame.length, 0, WEIR_MAX_FIELD_LEN);
	frame.length += WEIR_MAX_FIELD_LEN;
	expect_run(fixture.box, &frame, XDP_DROP, reason);
}

const __u8 *short_payload(uint64_t type, uint64_t id)
{
	static __u8 payload[SHORT_LENGTH];

	memset(payload, 0, sizeof(payload));
	field_put(payload, fixture.service.config.type_at, type);
	field_put(payload, fixture.service.config.id_at, id);
	return payload;
}

struct forwarded ask_from(struct weir_path client, uint64_t type)
{
	return expect_forwarded(&client, short_payload(type, CLIENT_ID), SHORT_LENGTH, NULL);
}

struct forwarded ask(uint64_t type)
{
	return ask_from(client_path(1), type);
}

unsigned int answer(struct forwarded request)
{
	expect_returned(&request, short_payload(0, CLIENT_ID), SHORT_LENGTH, NULL);
	return request.queue;
}

void expect_served(const struct weir_served *before, const char *type)
{
	const struct weir_served after = served_by(0);
	struct type_text got = { "none" };

	for (unsigned int i = 0; i < WEIR_MAX_TYPES; i++)
		if (after.requests[i] != before->requests[i])
			got = type_text(&fixture.service.config, NULL, i);
	if (strcmp(got.text, type) != 0)
		fail_msg("%s: the type is %s, not %s", row_name(), got.text, type);
}

struct weir_type_totals totals_of(unsigned int type)
{
	struct weir_service_totals totals;

	assert_ok(map_get(fixture.box->state.totals, fixture.service.index, &totals));
	return totals.types[type];
}

struct weir_load load_of(unsigned int queue)
{
	struct weir_load load;

	assert_ok(map_get_locked(fixture.box->state.loads, queue, &load));
	return load;
}

struct weir_served served_by(unsigned int queue)
{
	struct weir_served served;

	assert_ok(map_get(fixture.box->state.served, queue, &served));
	return served;
}

struct weir_request *table_of(unsigned int queue)
{
	scoped_fd map = inner_open(&fixture.box->state, fixture.box->state.requests, queue);

	assert_ok(map_get(map, 0, &table));
	return table.requests;
}

void keep_entries_until(unsigned int queue, enum weir_request_state state, uint64_t until_ns)
{
	scoped_fd map = inner_open(&fixture.box->state, fixture.box->state.requests, queue);
	struct weir_request *requests = table_of(queue);

	for (size_t i = 0; i < WEIR_TABLE_SIZE; i++)
		if (requests[i].state == state)
			requests[i].keep_until_ns = until_ns;
	assert_ok(map_set(map, 0, &table));
}

int group_add(struct service *service, const char *name, const char *types, const char *queues)
{
	int group = group_create(service, name), err = MIN(group, 0);

	err = err ?: group_take_types(service, group, types);
	err = err ?: group_take_queues(service, group, queues);
	return err ?: service_publish(service);
}

void queue_create(struct service *service, unsigned int index, unsigned int like)
{
	const int family = addr_family(&service->config.listen.addr);
	struct weir_queue queue = { .state = WEIR_QUEUE_ACTIVE,
				    .service = service->index,
				    .path = box_path(family, TEST_SERVICE_SERVER_HOST, 0) };

	queue.path.peer.port = TEST_SERVICE_QUEUE_PORT + like;
	assert_ok(queue_prepare(service, index, &queue) ?: queue_save(service, index));
}

void queue_destroy(unsigned int index)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };

	chosen[index] = true;
	assert_ok(queues_destroy(&fixture.service, chosen));
}
