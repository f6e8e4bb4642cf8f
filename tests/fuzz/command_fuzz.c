// SPDX-License-Identifier: MIT
/* A client's memcached datagram, and then any bytes as a replica's reply to each command of it. */
#include "control/replicas/syntaxes.h"
#include "fuzz/fuzz.h"

#define TERM 7

/* A server must find one whole command in what it is sent, or it would run what the box has not
 * seen. */
static void check_request(const struct command *command, struct condition condition)
{
	static struct draft draft;
	struct command sent;
	struct parser parser;

	draft.length = 0;
	command->syntax->write(command, condition, &draft);
	parser = parser_start((struct slice){ draft.bytes, draft.length });
	require(parser_next(&parser, &sent) && !parser.rest.length && !sent.more);
	require(sent.effect == EFFECT_REFUSED || (sent.effect == command->effect && !sent.quiet));
}

void fuzz(struct input *input)
{
	const struct condition condition = { .compare = input_below(input, 2), .token = 5 };
	const size_t wanted = input_below(input, 128);
	struct slice request = { (const char *)input->bytes, input->length };
	const struct slice reply = take_bytes(&request, wanted);
	struct parser parser = parser_start(request);
	struct message answer = { 0 };
	struct command command;

	require(!reply_token(reply) || reply_outcome(reply) == OUTCOME_DONE);
	while (parser_next(&parser, &command)) {
		if (command.effect == EFFECT_REFUSED) {
			command.syntax->answer_alone(&command, &answer);
			continue;
		}
		check_request(&command, command.stores ? condition : (struct condition){ 0 });
		require(message_reset(&answer, reply.length));
		if (reply.length)
			memcpy(answer.bytes, reply.at, reply.length);
		command.syntax->answer(&command, TERM, &answer);
		require(answer.length <= reply.length + MESSAGE_SPARE);
	}
	message_free(&answer);
}
