// SPDX-License-Identifier: MIT
/* Prints how much work each program gives the verifier, and keeps that far below the limit. */
#include <bpf/bpf.h>
#include <sys/utsname.h>

#include "batch.skel.h"
#include "control/datapath/programs.h"
#include "support/box.h"
#include "support/test.h"
#include "weir.skel.h"

#define VERIFIER_LIMIT 1000000

TEST(programs_leave_the_verifier_room)
{
	const struct box *box = *state;
	struct batch_bpf *batch = programs_load_batch(&box->state);
	const int programs[] = { box->program,
				 batch ? bpf_program__fd(batch->progs.weir_batch) : -1,
				 box->state.finish_prog,
				 box->state.relay_prog,
				 box->state.watch_prog,
				 box->state.select_prog,
				 box->state.resume_prog,
				 box->state.receive_prog,
				 box->state.transmit_prog };
	struct utsname system;

	if (!batch)
		fail_msg("%s", last_error());
	uname(&system);
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		struct bpf_prog_info info = { 0 };
		__u32 length = sizeof(info);

		assert_int_equal(bpf_obj_get_info_by_fd(programs[i], &info, &length), 0);
		print_message("%s on %s: %u instructions verified\n", info.name, system.release,
			      info.verified_insns);
		assert_in_range(info.verified_insns, 1, VERIFIER_LIMIT / 3);
	}
	batch_bpf__destroy(batch);
}

static struct bpf_prog_info load_batch_for(unsigned int payload, struct bpf_insn *first)
{
	struct batch_bpf *batch = batch_bpf__open();
	struct bpf_prog_info info = { .xlated_prog_insns = (uintptr_t)first,
				      .xlated_prog_len = sizeof(*first) };

	assert_non_null(batch);
	batch->rodata->max_payload = payload;
	assert_int_equal(batch_bpf__load(batch), 0);
	assert_int_equal(bpf_obj_get_info_by_fd(bpf_program__fd(batch->progs.weir_batch), &info,
						&(__u32){ sizeof(info) }),
			 0);
	batch_bpf__destroy(batch);
	return info;
}

/* The box of 'weir run' is verified at every start, and sees all of its host's traffic. */
TEST(a_temporary_box_loads_quickly_and_unshares_no_packet)
{
	struct bpf_insn first = { 0 };
	const struct bpf_prog_info info = load_batch_for(1408, &first);

	print_message("weir_batch for MTU 1500: %u instructions verified\n", info.verified_insns);
	assert_in_range(info.verified_insns, 1, VERIFIER_LIMIT / 5);
	/* The kernel's code for unsharing would come first, and begins by reading skb->cloned. */
	assert_int_not_equal(first.code, 0);
	assert_int_not_equal(first.code, BPF_LDX | BPF_MEM | BPF_B);
}

/* A loop that reads packets a byte at a time is three times slower, and nothing else would fail. */
TEST(payloads_are_read_in_whole_words)
{
	const struct box *box = *state;
	const struct bpf_program *program = box->object->progs.weir_xdp;
	const struct bpf_insn *insns = bpf_program__insns(program);
	unsigned int places = 0; /* in a word, that a run of byte loads has read */

	for (size_t i = 0; i < bpf_program__insn_cnt(program); i++) {
		if (BPF_CLASS(insns[i].code) == BPF_LDX)
			places = BPF_SIZE(insns[i].code) == BPF_B ?
					 places | 1U << (insns[i].off & 7) :
					 0;
		assert_int_not_equal(places, 0xff);
	}
}

TEST_MAIN(.before_all = box_setup, .after_all = box_teardown)
