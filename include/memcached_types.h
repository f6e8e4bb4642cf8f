/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A memcached request's type is its command and its size class. */
#ifndef WEIR_MEMCACHED_TYPES_H
#define WEIR_MEMCACHED_TYPES_H

#define MEMCACHED_COMMANDS(X) \
	X(OTHER, "other")     \
	X(GET, "get")         \
	X(SET, "set")         \
	X(APPEND, "append")   \
	X(DELETE, "delete")   \
	X(INCR, "incr")       \
	X(TOUCH, "touch")     \
	X(STATS, "stats")     \
	X(FLUSH, "flush")

#define MEMCACHED_COMMAND_ID(id, name) MEMCACHED_##id,

enum memcached_command {
	MEMCACHED_COMMANDS(MEMCACHED_COMMAND_ID) MEMCACHED_COMMAND_COUNT
};

/* Where the classes m, l and xl start: in keys for a get, and otherwise in bytes. */
#define MEMCACHED_KEYS_M   2
#define MEMCACHED_KEYS_L   8
#define MEMCACHED_KEYS_XL  64
#define MEMCACHED_BYTES_M  128
#define MEMCACHED_BYTES_L  512
#define MEMCACHED_BYTES_XL 1024

#define MEMCACHED_CLASSES	       4
#define MEMCACHED_TYPE(command, class) (MEMCACHED_CLASSES * (command) + (class))

/* Each datagram starts with an id, a sequence number, a total and two reserved bytes. */
#define MEMCACHED_FRAME_LEN 8
#define MEMCACHED_ID_LEN    2

#endif
