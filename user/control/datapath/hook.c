// SPDX-License-Identifier: MIT
#include "control/datapath/hook.h"

#include <bpf/bpf.h>
#include <linux/if_link.h>
#include <xdp/libxdp.h>

#include "control/datapath/dispatchers.h"
#include "control/datapath/filters.h"
#include "control/datapath/offload.h"
#include "control/datapath/programs.h"
#include "control/sys/nic_settings.h"
#include "control/sys/privileges.h"
#include "weir.skel.h"

#define PROGRAM_NAME "weir_xdp"
/* What virtio-net needs of a page beside the MTU: headroom, bookkeeping and the Ethernet header. */
#define VIRTIO_PAGE_OVERHEAD 590

const char *const hook_mode_names[WEIR_MODES] = {
	[WEIR_MODE_NONE] = "auto",	 [WEIR_MODE_NATIVE] = "native",
	[WEIR_MODE_GENERIC] = "generic", [WEIR_MODE_OFFLOAD] = "offload",
	[WEIR_MODE_TC] = "tc",
};

static void note_program(const struct state *state, const struct xdp_program *program,
			 struct hook *hook)
{
	const char *name = xdp_program__name(program) ?: "";

	if (!strcmp(name, PROGRAM_NAME) && programs_use_state(state, xdp_program__id(program))) {
		hook->prog_id = xdp_program__id(program);
		hook->copies++;
		return;
	}
	hook->other_instance |= !strcmp(name, PROGRAM_NAME);
	hook->other_programs++;
	snprintf(hook->other_name, sizeof(hook->other_name), "%s", name);
}

/*
 * Assumes that an attached interface's program is ours. Asking whose it is takes CAP_SYS_ADMIN, and
 * libxdp 1.3 leaks a descriptor each time, which a process that keeps asking cannot afford.
 */
static void inspect_briefly(const struct state *state, __u32 ifindex, struct hook *hook)
{
	LIBBPF_OPTS(bpf_xdp_query_opts, query);
	struct weir_port record;

	if (map_get(state->ports, ifindex, &record) || record.at_tc ||
	    bpf_xdp_query((int)ifindex, 0, &query))
		return;
	hook->prog_id = query.drv_prog_id ?: query.skb_prog_id;
	if (hook->prog_id)
		hook->xdp_mode = query.drv_prog_id ? WEIR_MODE_NATIVE : WEIR_MODE_GENERIC;
}

static void inspect_xdp(const struct state *state, __u32 ifindex, struct hook *hook)
{
	struct xdp_program *program = NULL;
	struct xdp_multiprog *all;

	dispatchers_prepare(state);
	all = xdp_multiprog__get_from_ifindex((int)ifindex);
	if (libxdp_get_error(all) || !all) {
		hook->newer_dispatcher = libxdp_get_error(all) == -EOPNOTSUPP;
		return;
	}
	if (xdp_multiprog__main_prog(all)) {
		hook->xdp_mode = xdp_multiprog__attach_mode(all) == XDP_MODE_SKB ?
					 WEIR_MODE_GENERIC :
					 WEIR_MODE_NATIVE;
		hook->dispatcher = !xdp_multiprog__is_legacy(all);
		if (hook->dispatcher)
			hook->dispatcher_id = xdp_program__id(xdp_multiprog__main_prog(all));
		else
			note_program(state, xdp_multiprog__main_prog(all), hook);
	}
	while (hook->dispatcher && (program = xdp_multiprog__next_prog(program, all)))
		note_program(state, program, hook);
	xdp_multiprog__close(all);
}

void hook_inspect(const struct state *state, __u32 ifindex, struct hook *hook)
{
	const bool briefly = state->peeking || !privileges_may_attach();
	const __u32 batch_id = filters_find_batch(state, ifindex);
	struct weir_port record;

	*hook = (struct hook){ .prog_id = offload_program(state, ifindex) };
	if (hook->prog_id)
		hook->xdp_mode = WEIR_MODE_OFFLOAD;
	else if (briefly)
		inspect_briefly(state, ifindex, hook);
	else
		inspect_xdp(state, ifindex, hook);
	hook->has_batch = batch_id && (briefly ? !map_get(state->ports, ifindex, &record) :
						 programs_use_state(state, batch_id));
	hook->other_instance |=
		!briefly && filters_find_other_batch(state, ifindex, &hook->other_batch);
	if (hook->prog_id) {
		hook->mode = hook->xdp_mode;
	} else if (hook->has_batch) {
		hook->mode = WEIR_MODE_TC;
		hook->prog_id = batch_id;
	}
}

struct hook_command hook_removal_command(const struct iface *iface, const struct hook *hook)
{
	struct hook_command command;

	if (hook->other_batch.link_id)
		snprintf(command.text, sizeof(command.text), "bpftool link detach id %u",
			 hook->other_batch.link_id);
	else if (hook->other_batch.handle)
		snprintf(command.text, sizeof(command.text),
			 "tc filter del dev %s ingress pref %d handle %#x bpf", iface->name,
			 FILTER_PRIORITY, hook->other_batch.handle);
	else
		snprintf(command.text, sizeof(command.text), "ip link set %s %s off", iface->name,
			 hook->xdp_mode == WEIR_MODE_GENERIC ? "xdpgeneric" : "xdp");
	return command;
}

static int refuse_mtu(const struct iface *iface, const char *cause)
{
	return fail(EOPNOTSUPP,
		    "MTU %u is above its driver's XDP limit (%s); lower it or use --mode generic",
		    iface->mtu, cause);
}

/* Before Linux 6.3, virtio-net takes a program at an MTU of nearly a page, too large for XDP. */
static int check_mtu(const struct iface *iface, enum weir_mode mode)
{
	if (mode == WEIR_MODE_NATIVE && iface->mtu + VIRTIO_PAGE_OVERHEAD > (__u32)getpagesize() &&
	    iface_has_driver(iface, "virtio_net") && !iface_xdp_support(iface).known)
		return refuse_mtu(iface, "it would drop the largest frames");
	return 0;
}

static int explain_refusal(const struct iface *iface, enum weir_mode mode, int err)
{
	const char *cause = programs_failure_text(err);
	struct channel_advice channels;

	if (err == -EBUSY && strstr(cause, "is older than"))
		return fail(
			EBUSY,
			"another tool's XDP program is there through an older libxdp; restart that tool with the installed libxdp, so that the two can share");
	if (mode == WEIR_MODE_GENERIC || !programs_driver_refused(err))
		return fail(-err, "%s", cause);
	if (err == -ERANGE || strcasestr(cause, "mtu"))
		return refuse_mtu(iface, cause);
	channels = nic_free_channels(iface);
	if (channels.words[0])
		return fail(
			EOPNOTSUPP,
			"its driver needs half its channels free for native XDP, as after 'ethtool -L %s %s'; run that, or use --mode generic",
			iface->name, channels.words);
	if (err == -EOPNOTSUPP && !strcmp(cause, strerror(EOPNOTSUPP)))
		cause = "it has no XDP support";
	return fail(EOPNOTSUPP, "its driver refuses native XDP (%s); use --mode generic", cause);
}

void hook_program_close(struct hook_program *ours)
{
	xdp_program__close(ours->program);
	weir_bpf__destroy(ours->object);
	*ours = (struct hook_program){ 0 };
}

static int create_program(struct hook_program *ours)
{
	DECLARE_LIBXDP_OPTS(xdp_program_opts, opts, .obj = ours->object->obj,
			    .prog_name = PROGRAM_NAME);

	ours->program = xdp_program__create(&opts);
	/* libxdp does not learn this from the program's flags, and its dispatcher needs it. */
	return ours->program ? xdp_program__set_xdp_frags_support(ours->program,
								  ours->mode != WEIR_MODE_GENERIC) :
			       -errno;
}

/* replaces: the program takes the place of this instance's under the interface's dispatcher. */
static int put_program(const struct state *state, const struct iface *iface, bool replaces,
		       const struct hook_program *ours)
{
	if (replaces)
		return dispatchers_rebuild(state, iface->index, ours->program);
	return xdp_program__attach(ours->program, (int)iface->index,
				   ours->mode == WEIR_MODE_GENERIC ? XDP_MODE_SKB : XDP_MODE_NATIVE,
				   0);
}

static int load_and_put(const struct state *state, const struct iface *iface, enum weir_mode mode,
			bool replaces, struct hook_program *ours)
{
	int err;

	dispatchers_prepare(state);
	if (ours->mode == mode && !put_program(state, iface, replaces, ours))
		return 0;

	/* Any program kept so far was loaded for a mode or a dispatcher that does not suit here. */
	hook_program_close(ours);
	ours->object = programs_open(state, mode == WEIR_MODE_GENERIC ? PROGRAMS_GENERIC_XDP :
									PROGRAMS_XDP);
	if (!ours->object)
		return -EIO;
	ours->mode = mode;
	programs_capture_log();
	err = create_program(ours) ?: put_program(state, iface, replaces, ours);
	if (!err)
		return 0;
	err = explain_refusal(iface, mode, err);
	hook_program_close(ours);
	return err;
}

static int check_dispatcher(const struct hook *hook)
{
	if (!hook->newer_dispatcher)
		return 0;
	return fail(
		EPROTO,
		"a newer libxdp than this weir's made its XDP dispatcher; run weir with that libxdp");
}

int hook_attach(const struct state *state, const struct iface *iface, enum weir_mode mode,
		struct hook_program *ours)
{
	int err = check_mtu(iface, mode) ?: load_and_put(state, iface, mode, false, ours);
	struct hook hook = { 0 };

	if (err == -EBUSY || err == -EEXIST)
		inspect_xdp(state, iface->index, &hook);
	return check_dispatcher(&hook) ?: err;
}

/* Swaps a program that has the interface to itself. With -1 it takes it off. */
static int swap_program(__u32 ifindex, const struct hook *hook, int program)
{
	scoped_fd old = bpf_prog_get_fd_by_id(hook->prog_id);
	LIBBPF_OPTS(bpf_xdp_attach_opts, opts, .old_prog_fd = old);

	if (old < 0)
		return old;
	return bpf_xdp_attach(
		(int)ifindex, program,
		hook->mode == WEIR_MODE_GENERIC ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE, &opts);
}

static int inspect_to_change(const struct state *state, __u32 ifindex, struct hook *hook)
{
	hook_inspect(state, ifindex, hook);
	return hook->newer_dispatcher && dispatchers_have_own(state, ifindex) ?
		       check_dispatcher(hook) :
		       0;
}

int hook_replace(const struct state *state, const struct iface *iface, int native, int generic,
		 struct hook_program *ours)
{
	struct hook hook;
	int err = inspect_to_change(state, iface->index, &hook);

	if (!err && hook.has_batch)
		err = filters_add_batch(state, iface->index);
	if (err || !hook.copies)
		return err;
	if (hook.dispatcher)
		return load_and_put(state, iface, hook.mode, true, ours);
	err = swap_program(iface->index, &hook, hook.mode == WEIR_MODE_GENERIC ? generic : native);
	return err ? fail(-err, "%s", programs_failure_text(err)) : 0;
}

int hook_detach_xdp(const struct state *state, __u32 ifindex)
{
	struct hook hook;
	int err;

	if (offload_program(state, ifindex))
		return offload_detach(ifindex);
	err = inspect_to_change(state, ifindex, &hook);
	if (err || !hook.copies)
		return err;
	err = hook.dispatcher ? dispatchers_rebuild(state, ifindex, NULL) :
				swap_program(ifindex, &hook, -1);
	return err ? fail(-err, "%s", programs_failure_text(err)) : 0;
}

int hook_detach(const struct state *state, __u32 ifindex)
{
	const __u32 batch_id = filters_find_batch(state, ifindex);
	int err = hook_detach_xdp(state, ifindex);

	if (!err && batch_id && programs_use_state(state, batch_id))
		filters_remove_batch(state, ifindex);
	return err;
}

void hook_repair(const struct state *state, __u32 ifindex)
{
	struct hook hook;

	hook_inspect(state, ifindex, &hook);
	if (hook.prog_id && !hook.newer_dispatcher)
		dispatchers_forget(state, ifindex, hook.copies ? hook.dispatcher_id : 0);
}
