/* SPDX-License-Identifier: MIT */
/* A service on the box, whose clients and servers a test plays by hand. */
#pragma once

#include "control/service/services.h"
#include "support/expect.h"

#define TEST_SERVICE_PORT	 11211
#define TEST_SERVICE_SERVER_HOST 200
/* Queue q is this port plus q of the server, which is 198.18.0.200 or fd57::c8. */
#define TEST_SERVICE_QUEUE_PORT 7000

struct test_service {
	const struct box *box;
	struct service service;
	int family;
};

/* A request as its server gets it. */
struct order {
	unsigned int queue;
	struct weir_path path; /* that the reply comes along */
	uint64_t id;
};

/* cmocka group fixtures, around the box's. *state is the struct test_service. */
int test_service_setup(void **state);
int test_service_teardown(void **state);

/* A raw service whose replies carry the id where its requests do. */
struct weir_service raw_service(struct weir_field type_at, struct weir_field id_at);
struct weir_service memcached_service(void);

/* Replaces the shop's service with a new one, which has queues 0 to queues - 1. */
void test_service_open(struct test_service *shop, struct weir_service config, int family,
		       unsigned int queues);
struct weir_path test_service_client(const struct test_service *shop, unsigned int host);

uint64_t field_get(const void *payload, struct weir_field field);
void field_put(void *payload, struct weir_field field, uint64_t value);

/*
 * Sends a request, which must reach a queue with only its id changed, and a reply, which must reach
 * the client likewise. style may be NULL.
 */
struct order expect_forwarded(const struct test_service *shop, const struct weir_path *client,
			      const void *payload, size_t length, const struct frame_style *style);
void expect_returned(const struct test_service *shop, const struct order *order,
		     const struct weir_path *client, const void *payload, size_t length,
		     const struct frame_style *style);
void expect_refused(const struct test_service *shop, const struct weir_path *from,
		    const void *payload, size_t length, uint64_t reason);

struct weir_load test_service_load(const struct test_service *shop, unsigned int queue);
struct weir_served test_service_served(const struct test_service *shop, unsigned int queue);
/* The entries of a queue's table. They are valid until the next call. */
struct weir_request *test_service_read_table(const struct test_service *shop, unsigned int queue);
/* Stands in for the clock: makes the entries in a state last until the given time. */
void test_service_keep_until(const struct test_service *shop, unsigned int queue,
			     enum weir_request_state state, uint64_t until_ns);

/* As 'weir group add' does. */
int group_add(struct service *service, const char *name, const char *types, const char *queues);

int queue_create(struct service *service, unsigned int index, const struct weir_queue *queue);
int queue_destroy(struct service *service, unsigned int index);
