// SPDX-License-Identifier: MIT
/*
 * The offload program's logic, run on the host, with its maps filled by the same control code that
 * the commands use. A host refuses its one store to the context, so that store is replaced by a
 * return of the queue.
 */
#include <bpf/bpf.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "control/datapath/offload.h"
#include "control/job/jobs.h"
#include "control/service/backends.h"
#include "control/service/groups.h"
#include "control/state/map.h"
#include "offload.skel.h"
#include "support/box.h"
#include "support/test.h"
#include "support/test_service.h"

#define QUEUE_VERDICT 100
#define UNSTEERED     0 /* the empty set of queues */
#define SAMPLES	      120

struct card {
	struct box *box;
	struct box on_card; /* the same, but running the offload program */
	struct offload_bpf *object;
	struct service service;
};

static void return_the_queue(struct bpf_program *program)
{
	size_t count = bpf_program__insn_cnt(program), stores = 0;
	struct bpf_insn *insns = calloc(count + 4, sizeof(*insns));

	assert_non_null(insns);
	memcpy(insns, bpf_program__insns(program), count * sizeof(*insns));
	for (size_t at = 0; at < count; at++) {
		if (insns[at].code != (BPF_STX | BPF_MEM | BPF_W) ||
		    insns[at].dst_reg == BPF_REG_10 ||
		    insns[at].off != offsetof(struct xdp_md, rx_queue_index))
			continue;
		/* No queue has that number, but what follows the store must stay reachable. */
		insns[count] = (struct bpf_insn){ BPF_JMP32 | BPF_JEQ, insns[at].src_reg, 0,
						  (__s16)(at - count), -1 };
		insns[count + 1] =
			(struct bpf_insn){ BPF_ALU | BPF_MOV | BPF_X, 0, insns[at].src_reg, 0, 0 };
		insns[count + 2] = (struct bpf_insn){ BPF_ALU | BPF_ADD, 0, 0, 0, QUEUE_VERDICT };
		insns[count + 3] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
		insns[at] = (struct bpf_insn){ .code = BPF_JMP | BPF_JA,
					       .off = (__s16)(count - at - 1) };
		stores++;
	}
	assert_int_equal(stores, 1);
	assert_int_equal(bpf_program__set_insns(program, insns, count + 4), 0);
	free(insns);
}

static void bring_up_loopback(void)
{
	scoped_fd fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	assert_return_code(ioctl(fd, SIOCSIFFLAGS, &request), errno);
}

static int setup(void **state)
{
	struct weir_port port = { .name = "lo" };
	struct bpf_prog_info info = { 0 };
	__u32 length = sizeof(info);
	static struct card card;

	box_setup((void **)&card.box);
	bring_up_loopback();
	card.object = offload_bpf__open();
	assert_non_null(card.object);
	return_the_queue(card.object->progs.weir_offload);
	assert_int_equal(offload_bpf__load(card.object), 0);
	card.on_card.program = bpf_program__fd(card.object->progs.weir_offload);
	assert_int_equal(bpf_obj_get_info_by_fd(card.on_card.program, &info, &length), 0);
	print_message("%s: %u instructions verified\n", info.name, info.verified_insns);
	assert_ok(map_set(card.box->state.ports, BOX_IFINDEX, &port));
	assert_ok(offload_record(&card.box->state, BOX_IFINDEX, card.object));
	*state = &card;
	return 0;
}

static int teardown(void **state)
{
	struct card *card = *state;

	offload_bpf__destroy(card->object);
	return box_teardown((void **)&card->box);
}

static void add_service(struct card *card, struct weir_service config)
{
	struct backend backend;

	snprintf(config.name, sizeof(config.name), "s%d", config.protocol);
	assert_ok(endpoint_parse("127.0.0.1:7000", 0, &config.listen, NULL));
	assert_ok(service_add(&card->service, &card->box->state, &config));
	assert_ok(backend_parse("rx:0-7", &backend));
	assert_ok(backend_add(&card->service, &backend));
}

/* The set of queues that the request is put on, over many tries. */
static unsigned int queues_of(const struct card *card, const void *payload, size_t length,
			      const struct frame_style *style)
{
	struct weir_path path = box_path(AF_INET, 1, 0);
	static struct test_frame sent, frame;
	unsigned int queues = 0;

	assert_ok(endpoint_parse("127.0.0.1:7000", 0, &path.local, NULL));
	frame_build(&sent, &path, payload, length, style);
	for (int i = 0; i < 3 * SAMPLES; i++) {
		int verdict;

		frame = sent;
		verdict = box_run(&card->on_card, &frame);
		assert_memory_equal(frame.bytes, sent.bytes, sent.length);
		assert_true(verdict == XDP_PASS || verdict >= QUEUE_VERDICT);
		queues |= verdict == XDP_PASS ? 0 : 1U << (verdict - QUEUE_VERDICT);
	}
	/* The host's program leaves such a service to its sockets. */
	if (!style)
		assert_int_equal(box_run(card->box, &frame), XDP_PASS);
	return queues;
}

TEST(raw_types_follow_the_commands)
{
	const char small[] = "i\0\0\7", wide[] = "i\1\2\3", other[] = "i\1\2\4";
	struct card *card = *state;
	struct backend backend;

	add_service(card, (struct weir_service){ .protocol = WEIR_PROTOCOL_RAW,
						 .type_at = { 1, 3 },
						 .id_at = { 0, 1 } });
	assert_int_equal(queues_of(card, wide, 4, NULL), 0xff);
	assert_ok(group_add(&card->service, "a", "7", "rx:0"));
	assert_ok(group_add(&card->service, "b", "0x010203", "rx:5-7"));
	assert_int_equal(queues_of(card, small, 4, NULL), 0x01);
	assert_int_equal(queues_of(card, wide, 4, &(struct frame_style){ .options = 16 }), 0xe0);
	assert_int_equal(queues_of(card, other, 4, NULL), 0x1e);
	assert_int_equal(queues_of(card, wide, 3, &(struct frame_style){ 0 }), UNSTEERED);
	assert_int_equal(queues_of(card, wide, 4, &(struct frame_style){ .first_fragment = true }),
			 UNSTEERED);

	assert_ok(backend_parse("rx:6", &backend));
	assert_ok(backend_drain(&card->service, &backend));
	assert_int_equal(queues_of(card, wide, 4, NULL), 0xa0);
	assert_ok(group_delete(&card->service, "b"));
	assert_int_equal(queues_of(card, wide, 4, NULL), 0xbe);

	card->service.config.policy = WEIR_POLICY_HASH;
	assert_ok(service_publish(&card->service));
	assert_int_equal(queues_of(card, small, 4, NULL), UNSTEERED);
	card->service.config.policy = WEIR_POLICY_AUTO;
	assert_ok(service_publish(&card->service));
	assert_ok(service_delete(&card->service));
	assert_int_equal(queues_of(card, small, 4, NULL), UNSTEERED);
}

static unsigned int queues_of_repeats(const struct card *card, const char *start, const char *piece,
				      size_t piece_length, unsigned int times)
{
	char request[2048] = { 0 };
	size_t length = 8 + snprintf(request + 8, 64, "%s", start);

	for (; times; times--, length += piece_length)
		memcpy(request + length, piece, piece_length);
	if (*start)
		length += snprintf(request + length, 3, "\r\n");
	return queues_of(card, request, length, NULL);
}

TEST(memcached_requests_go_by_command_and_size)
{
	static const char binary_get[25] = { '\x80', 0x09, [3] = 1, [11] = 1, [24] = 'k' };
	static const unsigned int keys[][2] = { { 1, 1 }, { 2, 2 },  { 7, 2 },
						{ 8, 4 }, { 55, 4 }, { 70, 8 } };
	struct card *card = *state;

	add_service(card, (struct weir_service){ .protocol = WEIR_PROTOCOL_MEMCACHED,
						 .id_at = { 0, 2 } });
	assert_ok(group_add(&card->service, "s", "get:s", "rx:0"));
	assert_ok(group_add(&card->service, "m", "get:m", "rx:1"));
	assert_ok(group_add(&card->service, "l", "get:l", "rx:2"));
	assert_ok(group_add(&card->service, "xl", "get:xl", "rx:3"));
	assert_ok(group_add(&card->service, "big", "set:xl", "rx:4"));
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		assert_int_equal(queues_of_repeats(card, "get", " user:1234", 10, keys[i][0]),
				 keys[i][1]);
		assert_int_equal(queues_of_repeats(card, "", binary_get, 25, keys[i][0]),
				 keys[i][1]);
	}
	assert_int_equal(queues_of_repeats(card, "get ", "k", 1, 250), 0x01);
	assert_int_equal(queues_of_repeats(card, "get k ", "", 0, 0), 0x01);
	assert_int_equal(queues_of_repeats(card, "gat 10 k", "", 0, 0), 0x01);
	assert_int_equal(queues_of_repeats(card, "mg k v", "", 0, 0), 0x01);
	assert_int_equal(queues_of_repeats(card, "set k 0 0 1100\r\n", "v", 1, 1100), 0x10);
	assert_int_equal(queues_of_repeats(card, "set k 0 0 1\r\n", "v", 1, 1), 0xe0);
	assert_ok(service_delete(&card->service));
}

TEST(what_a_card_cannot_do_is_refused)
{
	const struct weir_job job = { .name = "job", .max_ranks = 2, .slots = 2 };
	struct card *card = *state;
	const struct key key = { 0 };
	struct backend backend;

	assert_fails(job_add(&card->box->state, &job, &key), EOPNOTSUPP, "cannot aggregate");
	add_service(card, (struct weir_service){ .protocol = WEIR_PROTOCOL_MEMCACHED });
	assert_ok(backend_parse("198.18.0.1:1", &backend));
	assert_fails(backend_add(&card->service, &backend), EINVAL, "both servers and receive");
	assert_fails(backend_parse("rx:60-64", &backend), EINVAL, "from 0 to 63");
}

TEST_MAIN(.before_all = setup, .after_all = teardown)
