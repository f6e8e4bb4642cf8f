// SPDX-License-Identifier: MIT
/* Checks a box as a whole: its state and its controller here, and the rest through the others. */
#include "control/attach/upgrade.h"
#include "control/datapath/programs.h"
#include "control/job/jobs.h"
#include "control/open.h"
#include "control/state/map.h"
#include "control/sys/netns.h"
#include "doctor/doctor.h"

struct box {
	const struct findings *findings;
	const struct state *state;
	const char *const *names;
	int count;
};

/* An attached interface to name in a fix. Attaching to any one replaces the programs on all. */
static struct phrase any_interface(const struct state *state)
{
	struct iface iface;

	for_each_attached(ifindex, state)
		if (!state_check_namespace(state) && !iface_by_index(ifindex, &iface))
			return shell_word(iface.name);
	return shell_word("IFACE");
}

void examine_build(const struct findings *findings, const struct state *state)
{
	const struct check check = { findings, "build", NULL };

	if (upgrade_is_due(state))
		found_warning(
			&check, fix_here("weir attach %s", any_interface(state).text),
			"the running programs are not this weir's; attaching replaces them under traffic");
	else
		found_ok(&check, "the running programs are this weir's");
}

static void check_controller(const struct box *box)
{
	const struct check check = { box->findings, "controller", NULL };
	const struct fix fix = fix_here("weir serve &");

	if (state_has_controller(box->state))
		found_ok(&check, "'weir serve' is running");
	else if (jobs_exist(box->state))
		found_failure(&check, fix, "'weir serve' is not running, so no worker can join");
	else
		found_warning(
			&check, fix,
			"'weir serve' is not running, so nothing admits workers, follows neighbours or learns costs");
}

static void check_loss_counting(const struct box *box)
{
	const struct check check = { box->findings, "drops", NULL };

	if (programs_count_losses(box->state))
		found_ok(&check, "the kernel tells Weir of the packets that it loses");
	else
		not_checked(
			&check, NO_FIX,
			"the kernel has no tracing or no BTF, or is in lockdown, so what its drivers, cpumaps and sockets lose goes uncounted");
}

static struct fix fix_attach(const struct box *box)
{
	struct fix fix = fix_here("weir attach%s", box->count ? "" : " IFACE");

	for (int i = 0; i < box->count; i++)
		fix = fix_here("%s %s", fix.command, shell_word(box->names[i]).text);
	return fix;
}

/* Says why the state could not be opened, by the errors of state_open(). */
static void report_unreadable(const struct box *box, const struct check *check, int err)
{
	if (err == -EPERM)
		not_checked(check, FIX_AS_ROOT,
			    "%s, so its controller, build, neighbours and bandwidth are unknown",
			    last_cause().text);
	else if (err == -EPROTO)
		found_failure(
			check,
			fix_here(
				"OTHER_WEIR showconf >weir.ini && OTHER_WEIR detach --all && weir apply weir.ini"),
			"%s", last_cause().text);
	else if (err == -ESTALE)
		found_failure(check, fix_attach(box), "%s", last_cause().text);
	else if (err == -ENOENT)
		found_failure(check, fix_here("weir detach --all && %s", fix_attach(box).command),
			      "%s", last_cause().text);
	else
		found_failure(check, NO_FIX, "%s", last_error());
}

/* The state belongs to interfaces of another network namespace. */
static void report_elsewhere(const struct box *box, const struct check *check)
{
	const struct phrase cause = last_cause();
	struct netns_path path;

	if (netns_find(box->state->settings.netns_cookie, &path))
		found_failure(check,
			      fix_here("nsenter --net=%s weir doctor", shell_word(path.text).text),
			      "%s", cause.text);
	else
		found_failure(check, fix_here("weir detach --all"), "%s, which is gone",
			      cause.text);
}

/* err is from opening it. Returns whether it can be examined further. */
static bool check_state(const struct box *box, int err)
{
	const struct state *state = box->state;
	const struct check check = { box->findings, "state", state->dir };

	if (err) {
		report_unreadable(box, &check, err);
	} else if (!state->present) {
		found_warning(&check, fix_attach(box), "nothing is attached: %s holds no state",
			      state->dir);
	} else if (state->settings.temporary) {
		not_checked(&check, fix_here("weir run -- weir doctor"),
			    "%s is a box of 'weir run', which a worker's doctor checks",
			    state->dir);
	} else if (state_check_namespace(state)) {
		report_elsewhere(box, &check);
	} else {
		if (state_needs_repair(state))
			found_warning(&check, fix_here("weir status"),
				      "a killed weir left a change unfinished in %s", state->dir);
		else
			found_ok(&check, "the state in %s is whole", state->dir);
		return true;
	}
	return false;
}

static void check_iface(const struct box *box, const struct iface *iface)
{
	struct interface_status status = { .iface = *iface };

	if (box->state->present)
		map_get(box->state->ports, iface->index, &status.record);
	hook_inspect(box->state, iface->index, &status.hook);
	examine_interface(box->findings, box->state, &status);
}

/* Checks an interface that Weir might be attached to, which is beneath any bridge or VLAN. */
static void check_if_candidate(const struct iface *iface, void *box)
{
	struct iface attachable;

	if (iface->carrier && !iface->vlan && !iface_is(iface, "bridge") &&
	    !interfaces_find_attachable(iface->name, &attachable))
		check_iface(box, iface);
}

static int check_interfaces(struct box *box, const struct interface_status *interfaces,
			    int attached)
{
	struct iface iface;

	for (int i = 0; i < box->count; i++)
		if (!iface_by_name(box->names[i], &iface))
			check_iface(box, &iface);
	for (int i = 0; i < attached && !box->count; i++)
		examine_interface(box->findings, box->state, &interfaces[i]);
	return box->count || attached ? 0 : iface_each(check_if_candidate, box);
}

static int check_contents(struct box *box, uint64_t worker_rate)
{
	struct interface_status interfaces[WEIR_MAX_PORTS];
	int attached = interfaces_list(box->state, interfaces), err;

	if (attached < 0)
		return attached;
	if (!attached)
		found_warning(&((struct check){ box->findings, "attached", NULL }), fix_attach(box),
			      "Weir is attached to no interface");
	check_controller(box);
	examine_build(box->findings, box->state);
	check_loss_counting(box);
	err = check_interfaces(box, interfaces, attached);
	err = err ?: examine_neighbours(box->findings, box->state);
	err = err   ?:
		      examine_bandwidth(box->findings, box->state, interfaces, attached,
					worker_rate);
	return err ?: examine_services(box->findings, box->state);
}

int examine_box(const struct findings *findings, const char *const *names, int count,
		uint64_t worker_rate)
{
	struct iface iface;
	int err = 0;

	for (int i = 0; i < count && !err; i++)
		err = interfaces_find_attachable(names[i], &iface);
	if (err)
		return err;
	examine_host(findings);
	examine_temporary_boxes(findings);

	scoped_state state;
	struct box box = { findings, &state, names, count };

	if (check_state(&box, state_open(&state, STATE_INSPECT)))
		return check_contents(&box, worker_rate);
	/* Ignore the state from here on: its interfaces' indexes may be another namespace's. */
	state.present = false;
	return check_interfaces(&box, NULL, 0);
}
