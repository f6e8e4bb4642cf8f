// SPDX-License-Identifier: MIT
#include "lib/rpc/rpc_assembly.h"

#include <errno.h>
#include <string.h>

struct rpc_partial {
	struct weir_endpoint sender;
	uint64_t begun;
	unsigned int missing;
	bool arrived[WEIR_RPC_MAX_PARTS];
	uint16_t lengths[WEIR_RPC_MAX_PARTS];
	struct rpc_message *message; /* each part is stored where it would be if all were full */
};

static struct rpc_message *new_message(const struct rpc_datagram *datagram, size_t room)
{
	struct rpc_message *message = malloc(sizeof(*message) + room);

	if (message)
		*message = (struct rpc_message){ .path = datagram->path, .hdr = datagram->hdr };
	return message;
}

/* Removes a partial message from the list, and returns its buffer. */
static struct rpc_message *take(struct rpc_assembly *assembly, unsigned int index)
{
	struct rpc_message *message = assembly->partials[index]->message;

	free(assembly->partials[index]);
	assembly->parts -= message->hdr.parts;
	assembly->count--;
	for (unsigned int i = index; i < assembly->count; i++)
		assembly->partials[i] = assembly->partials[i + 1];
	return message;
}

static void give_up_oldest(struct rpc_assembly *assembly)
{
	free(take(assembly, 0));
	assembly->given_up++;
}

void rpc_assembly_expire(struct rpc_assembly *assembly, uint64_t now)
{
	while (assembly->count && now >= assembly->partials[0]->begun + RPC_ASSEMBLY_NS)
		give_up_oldest(assembly);
}

void rpc_assembly_clear(struct rpc_assembly *assembly)
{
	while (assembly->count)
		give_up_oldest(assembly);
}

/* Returns the index of the datagram's partial message, which is made if need be, or -ENOMEM. */
static int find(struct rpc_assembly *assembly, const struct rpc_datagram *datagram, uint64_t now)
{
	struct weir_endpoint sender = endpoint_from_socket(&datagram->path.peer.any);
	unsigned int parts = datagram->hdr.parts;
	struct rpc_partial *partial;

	for (int i = (int)assembly->count - 1; i >= 0; i--)
		if (assembly->partials[i]->message->hdr.id == datagram->hdr.id &&
		    endpoint_equal(&assembly->partials[i]->sender, &sender))
			return i;

	while (assembly->count && (assembly->count == RPC_ASSEMBLY_MESSAGES ||
				   assembly->parts + parts > RPC_ASSEMBLY_PARTS))
		give_up_oldest(assembly);
	partial = malloc(sizeof(*partial));
	if (!partial)
		return -ENOMEM;
	*partial = (struct rpc_partial){ .sender = sender, .begun = now, .missing = parts };
	partial->message = new_message(datagram, (size_t)parts * WEIR_RPC_PART_BYTES);
	if (!partial->message) {
		free(partial);
		return -ENOMEM;
	}
	assembly->parts += parts;
	assembly->partials[assembly->count] = partial;
	return (int)assembly->count++;
}

static uint8_t *place_of(struct rpc_message *message, size_t part)
{
	return message->data + part * WEIR_RPC_PART_BYTES;
}

static void close_gaps(const struct rpc_partial *partial)
{
	struct rpc_message *message = partial->message;

	for (size_t part = 0; part < message->hdr.parts; part++) {
		memmove(message->data + message->length, place_of(message, part),
			partial->lengths[part]);
		message->length += partial->lengths[part];
	}
}

static int add_only_part(const struct rpc_datagram *datagram, struct rpc_message **whole)
{
	*whole = new_message(datagram, datagram->length);
	if (!*whole)
		return -ENOMEM;
	memcpy((*whole)->data, datagram->payload, datagram->length);
	(*whole)->length = datagram->length;
	return 0;
}

int rpc_assembly_add(struct rpc_assembly *assembly, const struct rpc_datagram *datagram,
		     uint64_t now, struct rpc_message **whole)
{
	const struct weir_rpc_hdr *hdr = &datagram->hdr;
	struct rpc_partial *partial;
	int index;

	*whole = NULL;
	if (hdr->parts == 1)
		return add_only_part(datagram, whole);
	index = find(assembly, datagram, now);
	if (index < 0)
		return index;
	partial = assembly->partials[index];
	if (hdr->parts != partial->message->hdr.parts || hdr->type != partial->message->hdr.type)
		return -EBADMSG;
	if (partial->arrived[hdr->part])
		return 0;

	partial->arrived[hdr->part] = true;
	partial->lengths[hdr->part] = datagram->length;
	memcpy(place_of(partial->message, hdr->part), datagram->payload, datagram->length);
	if (!--partial->missing) {
		close_gaps(partial);
		*whole = take(assembly, index);
	}
	return 0;
}
