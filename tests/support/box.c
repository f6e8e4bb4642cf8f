// SPDX-License-Identifier: MIT
#include "support/box.h"

#include <bpf/bpf.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "common/ranks.h"
#include "common/share.h"
#include "control/datapath/listeners.h"
#include "control/datapath/programs.h"
#include "control/job/jobs.h"
#include "control/job/slots.h"
#include "control/job/uplink.h"
#include "control/open.h"
#include "control/state/map.h"
#include "support/test.h"
#include "support/vectors.h"
#include "weir.skel.h"

#define JOB_SLOTS 256

static int load(struct box *box)
{
	int err;

	if (unshare(CLONE_NEWNS | CLONE_NEWNET) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("bpf", "/sys/fs/bpf", "bpf", 0, NULL))
		return fail_errno("cannot make namespaces with a BPF file system; run as root");
	unsetenv("WEIR_PIN_DIR");
	err = auth_init() ?: state_open(&box->state, STATE_CREATE);
	err = err ?: programs_create_state(&box->state);
	if (err)
		return err;
	box->object = programs_open(&box->state, PROGRAMS_XDP);
	if (!box->object || weir_bpf__load(box->object))
		return fail_errno("cannot load the XDP program: %s", programs_failure_text(-errno));
	box->program = bpf_program__fd(box->object->progs.weir_xdp);
	return 0;
}

int box_setup(void **state)
{
	static struct box box;

	*state = &box;
	if (!load(&box))
		return 0;
	fprintf(stderr, "%s\n", last_error());
	exit(EXIT_FAILURE);
}

int box_teardown(void **state)
{
	struct box *box = *state;

	weir_bpf__destroy(box->object);
	state_close(&box->state);
	return 0;
}

int box_run(const struct box *box, struct test_frame *frame)
{
	LIBBPF_OPTS(bpf_test_run_opts, opts, .data_in = frame->bytes, .data_size_in = frame->length,
		    .data_out = frame->bytes, .data_size_out = sizeof(frame->bytes), .repeat = 1);

	assert_return_code(bpf_prog_test_run_opts(box->program, &opts), errno);
	frame->length = opts.data_size_out;
	return (int)opts.retval;
}

struct weir_counters box_counters(const struct box *box)
{
	struct weir_counters counters;

	assert_ok(map_sum_cpus(box->state.counters, 0, &counters, sizeof(counters)));
	return counters;
}

static struct weir_addr host_addr(int family, unsigned int host)
{
	const __u8 ipv4[4] = { 198, 18, 0, host }, ipv6[16] = { 0xfd, 0x57, [15] = host };

	return addr_from_bytes(family, family == AF_INET ? ipv4 : ipv6);
}

struct weir_path box_path(int family, unsigned int host, unsigned int local_port)
{
	return (struct weir_path){
		.local = { host_addr(family, 254), local_port },
		.peer = { host_addr(family, host), 40000 + host },
		.next_hop_mac = { 2, 0, 0, 0, 0, host },
		.local_mac = { 2, 0, 0, 0, 0, 254 },
		.ifindex = BOX_IFINDEX,
	};
}

static int find_or_add(const struct box *box, const char *name)
{
	struct weir_job job = { .max_ranks = WEIR_MAX_RANKS,
				.slots = JOB_SLOTS,
				.lease_ms = 60000 };
	int index = job_find(&box->state, name);
	const struct key key = { 0 };

	snprintf(job.name, sizeof(job.name), "%s", name);
	return index >= 0 ? index : job_add(&box->state, &job, &key);
}

static void wind_slots(const struct run *run, __u32 seq)
{
	struct weir_slot slot;

	for (__u32 held = 0; held < run->job.held_slots; held++) {
		__u32 i = weir_slot_index(&run->job, held);

		assert_ok(map_get_locked(run->state->slots, i, &slot));
		slot.seq = seq;
		assert_ok(map_set_locked(run->state->slots, i, &slot));
	}
}

void box_reset_job(const struct box *box, const char *name, struct run *run)
{
	int index = find_or_add(box, name);

	assert_ok(MIN(index, 0));
	assert_ok(run_load(run, &box->state, index));
	run->job.parent = (struct weir_endpoint){ 0 };
	assert_ok(uplink_forget(run));
	assert_ok(run_reset(run));
}

unsigned int box_admit(struct run *run, const struct job_shape *shape,
		       const struct weir_join *request, const struct weir_path *path)
{
	int seat = run_admit(run, request, path);

	assert_ok(MIN(seat, 0));
	assert_ok(listeners_add_aggregation(run->state, &path->local));
	run->members[seat].payload = shape->payload;
	run->members[seat].window = shape->window;
	run->members[seat].burst = shape->burst ?: shape->window;
	return seat;
}

void box_start_run(struct run *run, const struct job_shape *shape)
{
	run->job.quorum = shape->quorum;
	run->job.deadline_us = shape->deadline_us;
	/* A root halves the window for jumbo payloads, and here no box below would hear of it. */
	for_each_rank(seat, run->job.members)
		if (weir_is_jumbo(shape->payload) && !run->job.parent.port)
			run->members[seat].window = 2 * shape->window;
	assert_ok(run_agree(run));
	assert_ok(run_start(run));
	if (shape->first_seq)
		wind_slots(run, shape->first_seq);
}

void box_renew_run(struct run *run, __u32 first_seq, uint64_t seed)
{
	run->job.epoch = vectors_mix(seed) | 1;
	run->job.result_token = vectors_mix(++seed);
	for_each_rank(seat, run->job.members) {
		run->members[seat].epoch = run->job.epoch;
		run->members[seat].token = vectors_mix(++seed) | 1;
		assert_ok(run_save_member(run, seat));
	}
	assert_ok(slots_open(run, 0) ?: run_save_job(run));
	if (first_seq)
		wind_slots(run, first_seq);
}

void box_start_job(const struct box *box, const struct job_shape *shape, struct run *run)
{
	box_reset_job(box, shape->name, run);
	for_each_rank(rank, all_ranks(shape->size)) {
		struct weir_path path = box_path(shape->family ?: AF_INET, rank + 1, WEIR_PORT);
		const struct weir_join request = {
			.nonce = rank, .rank = rank, .size = shape->size, .share = share_of(rank)
		};

		path.ifindex = shape->ifindex ?: BOX_IFINDEX;
		path.vlan = shape->vlan;
		assert_int_equal(box_admit(run, shape, &request, &path), rank);
	}
	box_start_run(run, shape);
}

struct session box_session(const struct run *run, unsigned int seat)
{
	return (struct session){
		.token = run->members[seat].token,
		.result_token = run->job.result_token,
		.epoch = run->job.epoch,
		.job = run->index,
		.seat = seat,
		.rank = run->members[seat].rank,
		.size = run->job.size,
		.shape = run->job.shape,
		.quorum = weir_run_quorum(&run->job),
		.deadline_ns = run->job.deadline_us * NS_PER_US,
		.payload = run->job.payload,
		.window = run->job.window,
		.lease_ms = run->job.lease_ms,
		.burst = run->job.burst,
		.copied_burst = run->job.copied_burst,
	};
}
