// SPDX-License-Identifier: MIT
#include "control/replicas/syntaxes.h"

struct parser parser_start(struct slice request)
{
	return (struct parser){ .rest = request, .binary = binary_is_request(request) };
}

bool parser_next(struct parser *parser, struct command *command)
{
	const struct slice before = parser->rest;

	*command = (struct command){ 0 };
	if (parser->binary ? binary_parse(parser, command) : text_parse(parser, command))
		return true;
	parser->rest = before;
	return false;
}

enum outcome reply_outcome(struct slice reply)
{
	return binary_is_reply(reply) ? binary_outcome(reply) : meta_outcome(reply);
}

uint64_t reply_token(struct slice reply)
{
	uint64_t token;

	if (reply_outcome(reply) != OUTCOME_DONE)
		return 0;
	if (binary_is_reply(reply))
		return binary_token(reply);
	return slice_to_unsigned(meta_flag(reply, 'c'), &token) ? token : 0;
}
