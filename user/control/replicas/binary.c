// SPDX-License-Identifier: MIT
/* The binary commands, and their replies. */
#include <endian.h>
#include <string.h>

#include "common/util.h"
#include "control/replicas/syntaxes.h"

#define REQUEST_MAGIC 0x80
#define REPLY_MAGIC   0x81
#define OPCODE_ADD    0x02

enum status {
	STATUS_OK,
	STATUS_NOT_FOUND,
	STATUS_EXISTS,
	STATUS_INVALID = 4,
	STATUS_NOT_STORED,
};

/* Big-endian. */
struct header {
	uint8_t magic, opcode;
	uint16_t key_length;
	uint8_t extras_length, data_type;
	uint16_t status;
	uint32_t body_length, opaque;
	uint64_t token;
};

enum form {
	FORM_PLAIN, /* no value follows its key */
	FORM_GET,   /* the same, and its quiet form hides misses instead of successes */
	FORM_COUNT, /* the same, and it stores */
	FORM_STORE,
};

static const struct operation {
	uint8_t opcode, quiet_opcode; /* the same if it has no quiet form */
	enum form form;
	enum effect effect;
	enum guard guard;
} operations[] = {
	{ 0x00, 0x09, FORM_GET, EFFECT_NONE, GUARD_NONE },	 /* get */
	{ 0x0c, 0x0d, FORM_GET, EFFECT_NONE, GUARD_NONE },	 /* getk */
	{ 0x1d, 0x1e, FORM_GET, EFFECT_WRITE, GUARD_NONE },	 /* gat */
	{ 0x23, 0x24, FORM_GET, EFFECT_WRITE, GUARD_NONE },	 /* gatk */
	{ 0x01, 0x11, FORM_STORE, EFFECT_WRITE, GUARD_SET },	 /* set */
	{ 0x02, 0x12, FORM_STORE, EFFECT_WRITE, GUARD_NONE },	 /* add */
	{ 0x03, 0x13, FORM_STORE, EFFECT_WRITE, GUARD_REPLACE }, /* replace */
	{ 0x0e, 0x19, FORM_STORE, EFFECT_WRITE, GUARD_CHANGE },	 /* append */
	{ 0x0f, 0x1a, FORM_STORE, EFFECT_WRITE, GUARD_CHANGE },	 /* prepend */
	{ 0x05, 0x15, FORM_COUNT, EFFECT_WRITE, GUARD_CHANGE },	 /* increment */
	{ 0x06, 0x16, FORM_COUNT, EFFECT_WRITE, GUARD_CHANGE },	 /* decrement */
	{ 0x04, 0x14, FORM_PLAIN, EFFECT_WRITE, GUARD_NONE },	 /* delete */
	{ 0x1c, 0x1c, FORM_PLAIN, EFFECT_WRITE, GUARD_NONE },	 /* touch */
	{ 0x08, 0x18, FORM_PLAIN, EFFECT_FLUSH, GUARD_NONE },	 /* flush */
	{ 0x0a, 0x0a, FORM_PLAIN, EFFECT_NONE, GUARD_NONE },	 /* noop */
	{ 0x0b, 0x0b, FORM_PLAIN, EFFECT_NONE, GUARD_NONE },	 /* version */
	{ 0x10, 0x10, FORM_PLAIN, EFFECT_UNKNOWN, GUARD_NONE },	 /* stat */
};

static struct operation operation_of(uint8_t opcode)
{
	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		if (opcode == operations[i].opcode || opcode == operations[i].quiet_opcode)
			return operations[i];
	return (struct operation){ opcode, opcode, FORM_STORE, EFFECT_UNKNOWN, GUARD_NONE };
}

static struct header header_of(struct slice bytes)
{
	struct header header = { 0 };

	if (bytes.length >= sizeof(header))
		memcpy(&header, bytes.at, sizeof(header));
	return header;
}

bool binary_is_request(struct slice bytes)
{
	return bytes.length && (uint8_t)*bytes.at == REQUEST_MAGIC;
}

bool binary_is_reply(struct slice bytes)
{
	return header_of(bytes).magic == REPLY_MAGIC;
}

enum outcome binary_outcome(struct slice reply)
{
	switch (be16toh(header_of(reply).status)) {
	case STATUS_OK:
		return OUTCOME_DONE;
	case STATUS_EXISTS:
		return OUTCOME_OTHER_TOKEN;
	case STATUS_NOT_FOUND:
	case STATUS_NOT_STORED:
		return OUTCOME_DECLINED;
	default:
		return OUTCOME_ERROR;
	}
}

uint64_t binary_token(struct slice reply)
{
	return be64toh(header_of(reply).token);
}

static void write_binary(const struct command *command, struct condition condition,
			 struct draft *draft)
{
	struct header header = header_of(command->head);

	header.opcode = condition.absent ? OPCODE_ADD : operation_of(header.opcode).opcode;
	header.token = htobe64(condition.compare ? condition.token : 0);
	draft_add(draft, (struct slice){ (const char *)&header, sizeof(header) });
	draft_add(draft, command->value);
}

static void answer_binary(const struct command *command, uint32_t term, struct message *reply)
{
	const struct slice whole = message_slice(reply);
	struct header header = header_of(whole);
	uint8_t opcode = header_of(command->head).opcode;
	enum status usual = operation_of(opcode).form == FORM_GET ? STATUS_NOT_FOUND : STATUS_OK;

	if (!binary_is_reply(whole))
		return;
	header.opcode = opcode;
	header.token = htobe64(token_for_client(be64toh(header.token), term));
	memcpy(reply->bytes, &header, sizeof(header));
	if (command->quiet && be16toh(header.status) == usual)
		reply->length = 0;
}

static void answer_alone(const struct command *command, struct message *answer)
{
	const struct slice error = slice_of(command->error ?: "");
	const struct header header = { .magic = REPLY_MAGIC,
				       .status = htobe16(error.length ? STATUS_INVALID : STATUS_OK),
				       .body_length = htobe32(error.length),
				       .opaque = header_of(command->head).opaque };

	if (!message_reset(answer, sizeof(header) + error.length))
		return;
	memcpy(answer->bytes, &header, sizeof(header));
	memcpy(answer->bytes + sizeof(header), error.at, error.length);
	answer_binary(command, 0, answer);
}

static const struct syntax binary_syntax = { write_binary, answer_binary, answer_alone };

/* After a malformed request, memcached reads no further in the datagram. */
static bool refuse(struct parser *parser, struct command *command)
{
	parser->rest.length = 0;
	return command_refuse(command, "Invalid arguments");
}

bool binary_parse(struct parser *parser, struct command *command)
{
	const struct header header = header_of(parser->rest);
	const struct operation operation = operation_of(header.opcode);
	size_t length = be32toh(header.body_length), key_length = be16toh(header.key_length);
	struct slice body, extras;
	uint32_t delay = 0;

	if (header.magic != REQUEST_MAGIC)
		return false;
	command->syntax = &binary_syntax;
	command->head = take_bytes(&parser->rest, sizeof(header));
	body = command->value = take_bytes(&parser->rest, length);
	if (body.length < length)
		return false;
	extras = take_bytes(&body, header.extras_length);
	if (length < header.extras_length + key_length ||
	    (operation.form != FORM_STORE && body.length > key_length))
		return refuse(parser, command);
	command->effect = operation.effect;
	if (command->effect == EFFECT_WRITE &&
	    (!key_length || !key_from_bytes(take_bytes(&body, key_length), &command->key)))
		return refuse(parser, command);
	command->quiet = header.opcode != operation.opcode;
	command->token = be64toh(header.token);
	command->has_token = command->token;
	command->guard = command->has_token ? GUARD_NONE : operation.guard;
	command->stores = command->effect == EFFECT_WRITE && operation.form >= FORM_COUNT;
	if (command->effect == EFFECT_FLUSH && extras.length == sizeof(delay))
		memcpy(&delay, extras.at, sizeof(delay));
	command->delay = be32toh(delay);
	return true;
}
