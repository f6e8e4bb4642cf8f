// SPDX-License-Identifier: MIT
#include "control/slow_path/reassembly.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

#include "common/address.h"
#include "common/util.h"
#include "control/slow_path/transmit.h"

/* Fragments start at multiples of this. */
#define BLOCK 8

struct assembly {
	struct weir_path back;
	__u32 id;
	bool request;
	uint64_t began_ns;
	size_t length;	/* 0 until the last fragment has come */
	size_t reached; /* the furthest end of any fragment */
	size_t blocks;	/* how many have come */
	__u8 present[howmany(IP_MAXPACKET, BLOCK *NBBY)];
	__u8 bytes[]; /* IP_MAXPACKET of them, which need no clearing */
};

static struct assembly *take_out(struct reassembly *reassembly, unsigned int index)
{
	struct assembly **place = &reassembly->open[index], *assembly = *place;

	reassembly->count--;
	memmove(place, place + 1, (reassembly->count - index) * sizeof(struct assembly *));
	return assembly;
}

/* It counts as lost only if its first fragment came. Otherwise it may have been the kernel's. */
static void give_up(struct reassembly *reassembly, unsigned int index)
{
	struct assembly *assembly = take_out(reassembly, index);

	reassembly->lost += isset(assembly->present, 0) != 0;
	free(assembly);
}

/* Returns the index of the fragment's datagram, or -1 for want of memory. The oldest is first. */
static int find_or_begin(struct reassembly *reassembly, const struct weir_parcel *record,
			 uint64_t now)
{
	struct assembly *assembly;

	for (int i = (int)reassembly->count - 1; i >= 0; i--) {
		assembly = reassembly->open[i];
		if (assembly->id == record->id &&
		    addr_equal(&assembly->back.peer.addr, &record->path.peer.addr) &&
		    addr_equal(&assembly->back.local.addr, &record->path.local.addr))
			return i;
	}
	if (reassembly->count == MAX_ASSEMBLIES)
		give_up(reassembly, 0);
	assembly = malloc(sizeof(*assembly) + IP_MAXPACKET);
	if (!assembly)
		return -1;
	*assembly = (struct assembly){ .back = record->path, .id = record->id, .began_ns = now };
	reassembly->open[reassembly->count] = assembly;
	return (int)reassembly->count++;
}

/* Returns false if the fragment contradicts the others. A duplicate does no harm. */
static bool fill_in(struct assembly *assembly, const struct weir_parcel *record, const void *bytes,
		    size_t length)
{
	const size_t end = record->offset + length;

	if (!record->offset) {
		assembly->back = record->path;
		assembly->request = record->request;
		assembly->blocks += isclr(assembly->present, 0);
		setbit(assembly->present, 0);
	}
	if (!record->more && !assembly->length)
		assembly->length = end;
	assembly->reached = MAX(assembly->reached, end);
	if (end > IP_MAXPACKET || (record->more ? length % BLOCK != 0 : end != assembly->length) ||
	    (assembly->length && assembly->reached > assembly->length))
		return false;
	memcpy(assembly->bytes + record->offset, bytes, length);
	for (size_t block = record->offset / BLOCK; block < howmany(end, BLOCK); block++) {
		assembly->blocks += isclr(assembly->present, block);
		setbit(assembly->present, block);
	}
	return true;
}

struct whole_datagram reassembly_add(struct reassembly *reassembly,
				     const struct weir_parcel *record, const void *bytes,
				     size_t length, uint64_t now)
{
	const struct whole_datagram none = { 0 };
	struct assembly *assembly;
	int index;

	reassembly_expire(reassembly, now);
	index = find_or_begin(reassembly, record, now);
	if (index < 0) {
		reassembly->lost += !record->offset;
		return none;
	}
	assembly = reassembly->open[index];
	if (!fill_in(assembly, record, bytes, length)) {
		give_up(reassembly, index);
		return none;
	}
	if (!assembly->length || assembly->blocks < howmany(assembly->length, BLOCK))
		return none;
	if (!udp_is_intact(&assembly->back, assembly->bytes, assembly->length)) {
		give_up(reassembly, index);
		return none;
	}
	free(reassembly->whole);
	reassembly->whole = take_out(reassembly, index);
	return (struct whole_datagram){ assembly->back, assembly->bytes + sizeof(struct udphdr),
					assembly->length - sizeof(struct udphdr),
					assembly->request };
}

void reassembly_expire(struct reassembly *reassembly, uint64_t now)
{
	while (reassembly->count && now >= reassembly->open[0]->began_ns + WEIR_REASSEMBLY_NS)
		give_up(reassembly, 0);
}

void reassembly_free(struct reassembly *reassembly)
{
	while (reassembly->count)
		give_up(reassembly, 0);
	free(reassembly->whole);
	reassembly->whole = NULL;
}
