// SPDX-License-Identifier: MIT
/* Which frames the XDP program takes as its own, and that it leaves all others untouched. */
#include <linux/if_ether.h>

#include "support/rounds.h"
#include "support/test_service.h"

/* Offsets in an untagged frame with no options. */
#define ETHERTYPE 12
#define IP	  ETH_HLEN
#define UDP4	  (IP + 20)
#define UDP6	  (IP + 40)

#define PAYLOAD	    128
#define UDP_LENGTH  (8 + WEIR_LINE + PAYLOAD)
#define CLIENT_HOST 1

#define PASSES	      XDP_PASS, EVENT(passed)
#define DROPS(reason) XDP_DROP, REASON(reason)

struct edit {
	struct weir_field at;
	unsigned int value;
};

/* Each is a change to a frame that the box would otherwise answer or forward. */
static const struct row {
	const char *name;
	int family;
	int verdict;
	uint64_t moved;
	struct edit edit;
	struct frame_style style;
	unsigned int vlan;
} rows[] = {
	{ "ARP", AF_INET, PASSES, .edit = { { ETHERTYPE, 2 }, ETH_P_ARP } },
	{ "802.1ad", AF_INET, PASSES, .edit = { { ETHERTYPE, 2 }, ETH_P_8021AD }, .vlan = 7 },
	{ "TCP", AF_INET, PASSES, .edit = { { IP + 9, 1 }, IPPROTO_TCP } },
	{ "TCP", AF_INET6, PASSES, .edit = { { IP + 6, 1 }, IPPROTO_TCP } },
	{ "ICMP", AF_INET, PASSES, .edit = { { IP + 9, 1 }, IPPROTO_ICMP } },
	{ "ICMP", AF_INET6, PASSES, .edit = { { IP + 6, 1 }, IPPROTO_ICMPV6 } },
	{ "TCP after options", AF_INET6, PASSES, .edit = { { UDP6, 1 }, IPPROTO_TCP },
	  .style.options = 8 },
	{ "routing header", AF_INET6, PASSES, .edit = { { IP + 6, 1 }, IPPROTO_ROUTING },
	  .style.options = 8 },
	{ "options past the end", AF_INET6, PASSES, .edit = { { UDP6 + 1, 1 }, 255 },
	  .style.options = 8 },
	{ "another port", AF_INET, PASSES, .edit = { { UDP4 + 2, 2 }, 53 } },
	{ "another port", AF_INET6, PASSES, .edit = { { UDP6 + 2, 2 }, 53 } },
	{ "a ticket port", AF_INET, PASSES, .edit = { { UDP4 + 2, 2 }, WEIR_FIRST_TICKET_PORT } },
	{ "the last port", AF_INET6, PASSES, .edit = { { UDP6 + 2, 2 }, UINT16_MAX } },
	{ "another address", AF_INET, PASSES, .edit = { { IP + 19, 1 }, 253 } },
	{ "another address", AF_INET6, PASSES, .edit = { { IP + 39, 1 }, 253 } },
	{ "another prefix", AF_INET6, PASSES, .edit = { { IP + 29, 1 }, 1 } },
	{ "another version", AF_INET, PASSES, .edit = { { IP, 1 }, 0x65 } },
	{ "another version", AF_INET6, PASSES, .edit = { { IP, 1 }, 0x40 } },
	{ "a header of four words", AF_INET, PASSES, .edit = { { IP, 1 }, 0x44 } },
	{ "a middle fragment", AF_INET, PASSES, .edit = { { IP + 6, 2 }, 0x2001 } },
	{ "a last fragment", AF_INET, PASSES, .edit = { { IP + 6, 2 }, 0x1000 } },
	{ "a middle fragment", AF_INET6, PASSES, .edit = { { UDP6 + 2, 2 }, 0x0009 },
	  .style.first_fragment = true },
	{ "a last fragment", AF_INET6, PASSES, .edit = { { UDP6 + 2, 2 }, 0x8000 },
	  .style.first_fragment = true },
	{ "another port's first fragment", AF_INET, PASSES, .edit = { { UDP4 + 2, 2 }, 53 },
	  .style.first_fragment = true },

	{ "a first fragment", AF_INET, DROPS(fragment), .style.first_fragment = true },
	{ "a first fragment", AF_INET6, DROPS(fragment), .style.first_fragment = true },
	{ "a first fragment with options", AF_INET6, DROPS(fragment),
	  .style = { .options = 16, .first_fragment = true } },
	{ "IP too long", AF_INET, DROPS(truncated), .edit = { { IP + 2, 2 }, 21 + UDP_LENGTH } },
	{ "IP too short", AF_INET, DROPS(truncated), .edit = { { IP + 2, 2 }, 19 + UDP_LENGTH } },
	{ "IP length 0", AF_INET, DROPS(truncated), .edit = { { IP + 2, 2 }, 0 } },
	{ "IP too long", AF_INET6, DROPS(truncated), .edit = { { IP + 4, 2 }, UDP_LENGTH + 1 } },
	{ "IP length 0", AF_INET6, DROPS(truncated), .edit = { { IP + 4, 2 }, 0 } },
	{ "UDP too long", AF_INET, DROPS(truncated), .edit = { { UDP4 + 4, 2 }, UDP_LENGTH + 1 } },
	{ "UDP too short", AF_INET, DROPS(truncated), .edit = { { UDP4 + 4, 2 }, UDP_LENGTH - 1 } },
	{ "UDP below its header", AF_INET, DROPS(truncated), .edit = { { UDP4 + 4, 2 }, 7 } },
	{ "UDP length 0", AF_INET6, DROPS(truncated), .edit = { { UDP6 + 4, 2 }, 0 } },
};

static const int families[] = { AF_INET, AF_INET6 };
static struct test_job job;

static void listen_on(int family)
{
	test_job_start(&job, fixture.box, (struct job_shape){ .family = family, .size = 1 });
	test_service_open(memcached_service(), family, 1);
}

static struct packet probe(void)
{
	struct packet packet = rank_data(&job, 0, 0, PAYLOAD);

	packet.hdr.prefix.kind = WEIR_KIND_PROBE;
	return packet;
}

static void run_row(const struct row *row, unsigned int port)
{
	struct packet packet = probe();
	struct test_frame frame;

	begin_row("%s, family %d, port %u", row->name, row->family, port);
	packet.path.local.port = port;
	packet.path.vlan = row->vlan;
	packet_frame(&frame, &packet, &row->style);
	field_put(frame.bytes, row->edit.at, row->edit.value);
	expect_run(job.box, &frame, row->verdict, row->moved);
}

TEST(foreign_frames_pass_and_broken_ones_drop)
{
	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		listen_on(families[f]);
		for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
			if (rows[i].family != families[f])
				continue;
			run_row(&rows[i], WEIR_PORT);
			run_row(&rows[i], TEST_SERVICE_PORT);
		}
	}
}

static void insert(struct test_frame *frame, size_t at, const void *bytes, size_t length)
{
	memmove(frame->bytes + at + length, frame->bytes + at, frame->length - at);
	memcpy(frame->bytes + at, bytes, length);
	frame->length += length;
}

TEST(two_tags_pass)
{
	const unsigned int outer[] = { ETH_P_8021Q, ETH_P_8021AD };
	struct test_frame frame;
	struct packet packet;

	listen_on(AF_INET);
	packet = probe();
	packet.path.vlan = 7;
	for (size_t i = 0; i < ARRAY_SIZE(outer); i++) {
		const __u8 tag[] = { outer[i] >> 8, outer[i], 0, 9 };

		begin_row("outer tag %#x", outer[i]);
		packet_frame(&frame, &packet, NULL);
		insert(&frame, ETHERTYPE, tag, sizeof(tag));
		expect_run(job.box, &frame, PASSES);
	}
}

TEST(a_mapped_address_is_no_ipv4_listener)
{
	struct test_frame frame;
	struct weir_addr mapped;
	struct packet packet;

	listen_on(AF_INET);
	begin_row("to ::ffff:a.b.c.d");
	packet = probe();
	mapped = packet.path.local.addr;
	packet.path = box_path(AF_INET6, CLIENT_HOST, WEIR_PORT);
	packet_frame(&frame, &packet, NULL);
	memcpy(frame.bytes + IP + 24, &mapped, sizeof(mapped));
	expect_run(job.box, &frame, PASSES);
}

/* Until the ports are there, nothing says that a frame is Weir's. */
TEST(cut_frames_pass_until_they_have_ports)
{
	const struct frame_style style = { .options = 8 };
	struct test_frame frame;

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		struct packet packet;
		size_t whole, headers;

		listen_on(families[f]);
		packet = probe();
		packet.path.vlan = 7;
		packet_frame(&frame, &packet, &style);
		whole = frame.length;
		headers = whole - WEIR_LINE - PAYLOAD;
		for (frame.length = ETH_HLEN; frame.length < whole; frame.length++) {
			begin_row("family %d, cut at %zu", families[f], frame.length);
			if (frame.length < headers)
				expect_run(job.box, &frame, PASSES);
			else
				expect_run(job.box, &frame, DROPS(truncated));
		}
	}
}

static void expect_echo(const struct frame_style *style, unsigned int vlan, size_t padding)
{
	struct weir_path path = job.run.members[0].path;
	struct test_frame frame;
	struct packet packet;

	path.vlan = vlan;
	assert_ok(run_set_path(&job.run, 0, &path));
	packet = probe();
	packet_frame(&frame, &packet, style);
	memset(frame.bytes + frame.length, 0xa5, padding);
	frame.length += padding;
	expect_run(job.box, &frame, XDP_TX, EVENT(signals));
	expect_addressed(&frame, &path, CHECKSUM_VALID);
	frame.length -= padding;
	expect(!memcmp(packet_in(&frame, PAYLOAD).payload, packet.payload, PAYLOAD));
}

TEST(every_header_shape_is_answered)
{
	const size_t paddings[] = { 0, 1, ETH_FCS_LEN, WEIR_LINE - 1 };

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		listen_on(families[f]);
		for (unsigned int options = 0; options <= 40; options += 8) {
			for (size_t i = 0; i < 2 * ARRAY_SIZE(paddings); i++) {
				const struct frame_style style = { .options = options };
				unsigned int vlan = i % 2 * 4094;

				begin_row("family %d, options %u, VLAN %u, padding %zu",
					  families[f], options, vlan, paddings[i / 2]);
				expect_echo(&style, vlan, paddings[i / 2]);
			}
		}
	}
}

TEST(ipv6_extension_chains)
{
	static const struct {
		const char *name;
		bool taken;
		unsigned int count;
		__u8 headers[4];
	} chains[] = {
		{ "hop by hop", true, 1, { IPPROTO_HOPOPTS } },
		{ "a fragment that is the whole", true, 1, { IPPROTO_FRAGMENT } },
		{ "three", true, 3, { IPPROTO_HOPOPTS, IPPROTO_DSTOPTS, IPPROTO_FRAGMENT } },
		{ "four",
		  false,
		  4,
		  { IPPROTO_HOPOPTS, IPPROTO_DSTOPTS, IPPROTO_FRAGMENT, IPPROTO_DSTOPTS } },
		{ "authentication", false, 1, { IPPROTO_AH } },
	};
	struct test_frame frame;

	listen_on(AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(chains); i++) {
		struct packet packet = probe();

		begin_row("%s", chains[i].name);
		packet_frame(&frame, &packet, NULL);
		for (unsigned int n = chains[i].count; n--;) {
			const __u8 header[8] = { frame.bytes[IP + 6] };

			insert(&frame, UDP6, header, sizeof(header));
			frame.bytes[IP + 6] = chains[i].headers[n];
		}
		field_put(frame.bytes, (struct weir_field){ IP + 4, 2 }, frame.length - UDP6);
		if (!chains[i].taken) {
			expect_run(job.box, &frame, PASSES);
			continue;
		}
		expect_run(job.box, &frame, XDP_TX, EVENT(signals));
		expect(packet_in(&frame, PAYLOAD).hdr.prefix.kind == WEIR_KIND_ECHO);
	}
}

/* A recorded route or a timestamp was for the way in. */
TEST(ipv4_options_are_cleared)
{
	const struct frame_style style = { .options = 40 };
	static const __u8 zeros[40];
	struct test_frame frame;
	struct packet packet;

	listen_on(AF_INET);
	begin_row("40 bytes of options");
	packet = probe();
	packet_frame(&frame, &packet, &style);
	expect_run(job.box, &frame, XDP_TX, EVENT(signals));
	assert_memory_equal(frame.bytes + UDP4, zeros, sizeof(zeros));
}

TEST_MAIN(.before_all = test_service_setup, .after_all = test_service_teardown)
