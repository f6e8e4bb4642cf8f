/* SPDX-License-Identifier: MIT */
/* The values that weir-mix keeps in memcached, and the datagrams that store and fetch them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CACHE_KEYS   256
#define MAX_GET_KEYS 100
#define MAX_DATAGRAM 1400 /* memcached's limit, in both directions */
#define KEEP_SECONDS 600

/* A get of consecutive keys, and how much of its reply has come. */
struct get {
	uint64_t seen[(MAX_GET_KEYS + 63) / 64];
	uint16_t first_key;
	uint8_t keys, found;
	bool ended;
};

struct datagram {
	size_t length;
	char bytes[MAX_DATAGRAM + 1]; /* one more, for the NUL that printing adds */
};

void cache_write_set(struct datagram *request, uint16_t id, unsigned int key);
void cache_write_get(struct datagram *request, uint16_t id, const struct get *get);

/* The id of the request that this answers, or -1 if it is too short to say. */
int cache_reply_id(const struct datagram *reply);
bool cache_is_stored(const struct datagram *reply);
/* Takes in one datagram of a get's reply. False if it holds anything but what was stored. */
bool cache_read_values(const struct datagram *reply, struct get *get);

/* Each datagram of a reply says "1 of 1", and they may be reordered, so only the contents tell. */
static inline bool get_is_answered(const struct get *get)
{
	return get->ended && get->found == get->keys;
}
