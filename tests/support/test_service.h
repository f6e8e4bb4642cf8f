/* SPDX-License-Identifier: MIT */
/* A service on the box, whose clients and servers a test plays. */
#pragma once

#include "control/service/services.h"
#include "support/expect.h"

#define TEST_SERVICE_PORT	 11211
#define TEST_SERVICE_SERVER_HOST 200
/* Queue q is this port plus q of the server, which is 198.18.0.200 or fd57::c8. */
#define TEST_SERVICE_QUEUE_PORT 7000

extern struct test_service {
	const struct box *box;
	struct service service;
	struct service second; /* listens on the next port, after test_service_add_second() */
	int family;	       /* 0: there is no service */
} fixture;

struct payload {
	__u8 bytes[FRAME_MAX];
	size_t length;
};

/* A request as its server gets it. */
struct forwarded {
	unsigned int queue;
	struct weir_path path; /* that the reply comes along */
	uint64_t id;
	struct weir_path client;
};

/* cmocka group fixtures, around the box's. *state is the fixture. */
int test_service_setup(void **state);
int test_service_teardown(void **state);

/* A raw service whose replies carry the id where its requests do. */
struct weir_service raw_service(struct weir_field type_at, struct weir_field id_at);
struct weir_service memcached_service(void);

/* Replaces the service with a new one, which has queues 0 to queues - 1. */
void test_service_open(struct weir_service config, int family, unsigned int queues);
/* Adds a service with one queue, of that index, at the server's port for queue like. */
void test_service_add_second(struct weir_service config, unsigned int index, unsigned int like);
/* Puts the test's changes to fixture.service into force. */
void publish(void);
struct weir_path client_path(unsigned int host);

uint64_t field_get(const void *payload, struct weir_field field);
void field_put(void *payload, struct weir_field field, uint64_t value);

/*
 * Sends a request, which must reach a queue with only its id changed, and a reply, which must reach
 * the client likewise. style may be NULL.
 */
struct forwarded expect_forwarded(const struct weir_path *client, const void *payload,
				  size_t length, const struct frame_style *style);
void expect_returned(const struct forwarded *request, const void *payload, size_t length,
		     const struct frame_style *style);
void expect_refused(struct weir_path from, const void *payload, size_t length, uint64_t reason);

/* The same with short payloads of zeros, in which every client uses the same id. */
#define SHORT_LENGTH 16
const __u8 *short_payload(uint64_t type, uint64_t id);
struct forwarded ask_from(struct weir_path client, uint64_t type);
struct forwarded ask(uint64_t type);
/* Returns the request's queue. */
unsigned int answer(struct forwarded request);

/* Since before, queue 0 has got a request of the type with that name. */
void expect_served(const struct weir_served *before, const char *type);

struct weir_type_totals totals_of(unsigned int type);
struct weir_load load_of(unsigned int queue);
struct weir_served served_by(unsigned int queue);
/* The entries of a queue's table. They are valid until the next call. */
struct weir_request *table_of(unsigned int queue);
/* Stands in for the clock: makes the entries in a state last until the given time. */
void keep_entries_until(unsigned int queue, enum weir_request_state state, uint64_t until_ns);

/* As 'weir group add' does. */
int group_add(struct service *service, const char *name, const char *types, const char *queues);

/* Gives the service a queue of that index, at the server's port for queue like. */
void queue_create(struct service *service, unsigned int index, unsigned int like);
void queue_destroy(unsigned int index);
