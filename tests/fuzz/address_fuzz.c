// SPDX-License-Identifier: MIT
/* Addresses as users write them. One that is taken must read back the same. */
#include "common/address.h"
#include "fuzz/fuzz.h"
#include "lib/base/options.h"

static void check_endpoint(const struct weir_endpoint *endpoint)
{
	struct weir_endpoint again;

	require(endpoint->port >= 1 && endpoint->port <= UINT16_MAX);
	require(!endpoint_parse(endpoint_text(endpoint).text, 0, &again, NULL));
	require(endpoint_equal(endpoint, &again));
}

static void parse_one(const char *text, unsigned int default_port, unsigned int *last_port)
{
	struct weir_endpoint endpoint;
	int err = endpoint_parse(text, default_port, &endpoint, last_port);

	require(is_explained(err));
	if (err)
		return;
	check_endpoint(&endpoint);
	require(!last_port || (*last_port >= endpoint.port && *last_port <= UINT16_MAX));
}

static void parse_list(const char *text)
{
	const struct weir_comm_opts opts = { sizeof(opts), text, "job", "key", .size = 1 };
	struct options options;
	int err = options_resolve(&options, &opts);

	require(is_explained(err));
	if (err)
		return;
	require(options.boxes.count >= 1 && options.boxes.count <= WEIR_MAX_STRIPES);
	for (unsigned int i = 0; i < options.boxes.count; i++)
		check_endpoint(&options.boxes.at[i]);
	require(*options_boxes_text(&options).text);
}

void fuzz(struct input *input)
{
	const char *text = input_text(input);
	unsigned int last_port;

	parse_one(text, 0, NULL);
	parse_one(text, 0, &last_port);
	parse_one(text, WEIR_PORT, NULL);
	parse_list(text);
}
