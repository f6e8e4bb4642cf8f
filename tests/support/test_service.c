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

#define ADDRESS_PATIENCE_MS 10000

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
	static struct test_service shop;

	if (box_setup(state))
		return -1;
	shop.box = *state;
	*state = &shop;
	add_box_addresses();
	stay_on_this_cpu();
	return 0;
}

int test_service_teardown(void **state)
{
	const struct test_service *shop = *state;
	void *box = (void *)shop->box;

	return box_teardown(&box);
}

struct weir_service raw_service(struct weir_field type_at, struct weir_field id_at)
{
	return (struct weir_service){ .name = "shop",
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

void test_service_open(struct test_service *shop, struct weir_service config, int family,
		       unsigned int queues)
{
	struct weir_queue queue = { .state = WEIR_QUEUE_ACTIVE,
				    .path = box_path(family, TEST_SERVICE_SERVER_HOST, 0) };

	if (shop->family)
		assert_ok(service_delete(&shop->service));
	shop->family = family;
	config.listen = test_service_client(shop, 1).local;
	assert_ok(service_add(&shop->service, &shop->box->state, &config));
	queue.service = shop->service.index;
	for (unsigned int i = 0; i < queues; i++) {
		queue.path.peer.port = TEST_SERVICE_QUEUE_PORT + i;
		assert_ok(queue_create(&shop->service, i, &queue));
	}
	assert_ok(service_publish(&shop->service));
}

struct weir_path test_service_client(const struct test_service *shop, unsigned int host)
{
	return box_path(shop->family, host, TEST_SERVICE_PORT);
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

struct order expect_forwarded(const struct test_service *shop, const struct weir_path *client,
			      const void *payload, size_t length, const struct frame_style *style)
{
	const struct service *service = &shop->service;
	struct test_frame frame;
	struct frame_view view;
	__u8 wanted[FRAME_MAX];
	struct order order;

	build(&frame, client, payload, length, style);
	expect_run(shop->box, &frame, XDP_TX, EVENT(requests));
	expect(frame_view(&frame, &view));
	order.queue = view.path.peer.port - TEST_SERVICE_QUEUE_PORT;
	expect(order.queue < WEIR_MAX_QUEUES && service_owns(service, order.queue));
	order.path = service->queues[order.queue].path;
	order.path.local.port = view.path.local.port;
	expect((order.path.local.port - WEIR_FIRST_TICKET_PORT) >> WEIR_TICKET_PORT_BITS ==
	       service->index);
	order.id = field_get(view.payload, service->config.id_at);

	memcpy(wanted, payload, length);
	field_put(wanted, service->config.id_at, order.id);
	view = expect_passed_on(&frame, &order.path, style);
	expect_payload(&view, wanted, length);
	return order;
}

void expect_returned(const struct test_service *shop, const struct order *order,
		     const struct weir_path *client, const void *payload, size_t length,
		     const struct frame_style *style)
{
	struct test_frame frame;
	struct frame_view view;
	__u8 reply[FRAME_MAX];

	memcpy(reply, payload, length);
	field_put(reply, shop->service.config.reply_id_at, order->id);
	build(&frame, &order->path, reply, length, style);
	expect_run(shop->box, &frame, XDP_TX, EVENT(replies));
	view = expect_passed_on(&frame, client, style);
	expect_payload(&view, payload, length);
}

void expect_refused(const struct test_service *shop, const struct weir_path *from,
		    const void *payload, size_t length, uint64_t reason)
{
	struct test_frame frame;

	frame_build(&frame, from, payload, length, NULL);
	/* Padding must not be taken for the bytes that a short payload lacks. */
	memset(frame.bytes + frame.length, 0, WEIR_MAX_FIELD_LEN);
	frame.length += WEIR_MAX_FIELD_LEN;
	expect_run(shop->box, &frame, XDP_DROP, reason);
}

struct weir_load test_service_load(const struct test_service *shop, unsigned int queue)
{
	struct weir_load load;

	assert_ok(map_get_locked(shop->box->state.loads, queue, &load));
	return load;
}

struct weir_served test_service_served(const struct test_service *shop, unsigned int queue)
{
	struct weir_served served;

	assert_ok(map_get(shop->box->state.served, queue, &served));
	return served;
}

struct weir_request *test_service_read_table(const struct test_service *shop, unsigned int queue)
{
	scoped_fd map = inner_open(&shop->box->state, shop->box->state.requests, queue);

	assert_ok(map_get(map, 0, &table));
	return table.requests;
}

void test_service_keep_until(const struct test_service *shop, unsigned int queue,
			     enum weir_request_state state, uint64_t until_ns)
{
	scoped_fd map = inner_open(&shop->box->state, shop->box->state.requests, queue);
	struct weir_request *requests = test_service_read_table(shop, queue);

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

int queue_create(struct service *service, unsigned int index, const struct weir_queue *queue)
{
	return queue_prepare(service, index, queue) ?: queue_save(service, index);
}

int queue_destroy(struct service *service, unsigned int index)
{
	bool chosen[WEIR_MAX_QUEUES] = { false };

	chosen[index] = true;
	return queues_destroy(service, chosen);
}
