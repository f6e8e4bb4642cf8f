// SPDX-License-Identifier: MIT
/* Checks one interface of a box, before or after Weir is attached to it. */
#include <linux/if_link.h>
#include <sys/socket.h>

#include "common/packet.h"
#include "control/attach/faults.h"
#include "control/datapath/filters.h"
#include "control/job/jobs.h"
#include "control/state/map.h"
#include "control/sys/nic_settings.h"
#include "control/sys/privileges.h"
#include "doctor/doctor.h"

#define USUAL_MTU 1500
/*
 * The largest MTU whose frames fit a page with XDP's headroom, and a lower one to recommend, which
 * every driver with a page for each buffer takes.
 */
#define PAGE_MTU      3506
#define SAFE_PAGE_MTU 3000

struct exam {
	const struct findings *findings;
	const struct state *state;
	const struct interface_status *status;
	const struct iface *iface;
	const char *name;
	struct phrase word;  /* the name, for a command */
	enum weir_mode mode; /* of Weir's program; WEIR_MODE_NONE if it is not there */
	bool at_tc;	     /* it is in tc mode, or 'weir attach' would put it there */
};

#define CHECK(exam, what) ((struct check){ (exam)->findings, what, (exam)->name })

static bool has_services(const struct state *state)
{
	return state->present && services_exist(state);
}

static bool would_get_tc(const struct state *state, const struct interface_status *status)
{
	if (status->record.forced_mode)
		return status->record.forced_mode == WEIR_MODE_TC;
	/* Without root it cannot be told whether an XDP program is Weir's. */
	if (status->iface.xdp != XDP_ATTACHED_NONE && !status->hook.xdp_mode)
		return false;
	return !has_services(state) &&
	       (faults_will_hide(&status->iface) || modes_prefer_tc(&status->iface, &status->hook));
}

static struct exam start_exam(const struct findings *findings, const struct state *state,
			      const struct interface_status *status)
{
	const char *name = status->iface.index ? status->iface.name : status->record.name;
	const enum weir_mode mode = status->hook.mode;

	return (struct exam){ .findings = findings,
			      .state = state,
			      .status = status,
			      .iface = &status->iface,
			      .name = name,
			      .word = shell_word(name),
			      .mode = mode,
			      .at_tc = mode ? mode == WEIR_MODE_TC : would_get_tc(state, status) };
}

static struct fix fix_attach(const struct exam *exam)
{
	return fix_here("weir attach %s", exam->word.text);
}

static struct fix fix_auto(const struct exam *exam)
{
	return fix_here("weir attach %s --mode auto", exam->word.text);
}

static struct fix fix_peer(const struct veth_peer *peer, const char *feature)
{
	return fix_here("%s%s%sethtool -K %s %s", peer->netns.text[0] ? "nsenter --net=" : "",
			peer->netns.text[0] ? shell_word(peer->netns.text).text : "",
			peer->netns.text[0] ? " " : "", shell_word(peer->iface.name).text, feature);
}

static void report_hidden_peer(const struct iface *veth, const struct check *check)
{
	not_checked(check, privileges_may_attach() ? NO_FIX : FIX_AS_ROOT,
		    "the peer of %s is in a namespace that cannot be entered from here",
		    veth->name);
}

/* A veth drops the frames that XDP sends it unless its peer has GRO on or an XDP program. */
static void check_peer_gro(const struct exam *exam, const struct check *check)
{
	bool lost = exam->mode && exam->status->record.needs_relay != WEIR_RELAY_ALL;
	struct veth_peer peer;
	struct fix fix;

	if (!iface_is(exam->iface, "veth") || exam->mode == WEIR_MODE_GENERIC)
		return;
	if (!iface_find_peer(exam->iface, &peer)) {
		report_hidden_peer(exam->iface, check);
		return;
	}
	fix = fix_peer(&peer, "gro on");
	if (exam->mode)
		fix = fix_here("%s && %s", fix.command, fix_attach(exam).command);
	if (peer.drops_xdp_frames)
		found(check, lost ? VERDICT_FAILURE : VERDICT_WARNING, fix,
		      "the peer of %s has GRO off and takes no XDP frames, so %s", exam->name,
		      lost ? "all that Weir sends there is lost" :
			     "Weir sends through TC, which is slower");
	else if (exam->mode && exam->status->record.needs_relay == WEIR_RELAY_ALL)
		found_warning(
			check, fix_attach(exam),
			"the peer of %s now takes XDP frames, but Weir still sends through TC, which is slower",
			exam->name);
	else
		found_ok(check, "the peer of %s takes XDP frames", exam->name);
}

static void check_tags(const struct exam *exam, const struct iface *nic)
{
	const struct check check = CHECK(exam, "vlan_offload");
	bool veth = iface_is(nic, "veth");
	struct veth_peer peer;

	if (veth && !iface_find_peer(nic, &peer))
		report_hidden_peer(nic, &check);
	else if (veth ? peer.sends_tags_aside : iface_strips_tags(nic))
		found_failure(
			&check,
			veth ? fix_peer(&peer, "txvlan off") :
			       fix_here("ethtool -K %s rxvlan off", shell_word(nic->name).text),
			"VLAN offload hides the tags on %s from XDP, so replies to a service's clients would leave untagged",
			nic->name);
	else
		found_ok(&check, "XDP sees the VLAN tags on %s", nic->name);
}

static void check_tags_if_member(const struct iface *nic, void *context)
{
	const struct exam *exam = context;

	if (nic->master == exam->iface->index)
		check_tags(exam, nic);
}

/* A bond's members take the tags off, whatever the bond itself is set to, so they are checked. */
static void check_vlan_offload(const struct exam *exam)
{
	if (!iface_carries_vlans(exam->iface))
		found_ok(&CHECK(exam, "vlan_offload"), "%s carries no VLANs", exam->name);
	else if (iface_is(exam->iface, "bond"))
		iface_each(check_tags_if_member, (void *)exam);
	else
		check_tags(exam, exam->iface);
}

/* Weir has TC filters only when it needs them, so there is no finding if none is missing. */
static void check_filters(const struct exam *exam, const struct check *check)
{
	if (exam->mode && filter_is_missing(exam->state, exam->iface->index))
		found_failure(check, fix_attach(exam),
			      "Weir's TC filter is gone from %s, so packets are lost there",
			      exam->name);
}

static void check_filter_order(const struct exam *exam, const struct check *check)
{
	struct tc_entry other;

	if (exam->mode && filters_find_ahead(exam->state, exam->iface->index, &other))
		found_warning(
			check, fix_attach(exam),
			"the TC program '%s' (id %u) runs before Weir's on %s, and may hide packets from it",
			other.name[0] ? other.name : "?", other.prog_id, exam->name);
}

/* Without services, TC at a jumbo MTU is no worse than XDP at a smaller one. */
static struct channel_advice wanted_channels(const struct exam *exam)
{
	const struct channel_advice advice = nic_free_channels(exam->iface), none = { "", 0 };
	const enum weir_mode forced = exam->status->record.forced_mode;

	if (forced == WEIR_MODE_TC || forced == WEIR_MODE_GENERIC || exam->mode == WEIR_MODE_NATIVE)
		return none;
	return exam->iface->mtu <= advice.max_mtu || has_services(exam->state) ? advice : none;
}

static void check_channels(const struct exam *exam, const struct check *check)
{
	const struct channel_advice advice = wanted_channels(exam);
	const char *word = exam->word.text;
	struct fix fix;

	if (!advice.words[0])
		return;
	fix = fix_here("ethtool -L %s %s", word, advice.words);
	if (exam->iface->mtu > advice.max_mtu)
		fix = fix_here("%s && ip link set dev %s mtu %u", fix.command, word,
			       advice.max_mtu);
	if (exam->mode == WEIR_MODE_GENERIC)
		fix = fix_here("%s && weir detach %s", fix.command, word);
	if (exam->mode)
		fix = fix_here("%s && %s", fix.command, fix_attach(exam).command);
	found_warning(
		check, fix,
		"the driver of %s runs native XDP only with half its channels free and an MTU of at most %u",
		exam->name, advice.max_mtu);
}

static void check_flow_hash(const struct iface *nic, void *context)
{
	const struct exam *exam = context;
	const struct phrase word = shell_word(nic->name);
	struct fix fix = NO_FIX;

	if (nic != exam->iface && nic->master != exam->iface->index)
		return;
	for (int version = 4; version <= 6; version += 2)
		if (nic_ignores_ports(nic, version == 4 ? AF_INET : AF_INET6))
			fix = fix_here("%s%sethtool -N %s rx-flow-hash udp%d sdfn", fix.command,
				       fix.command[0] ? " && " : "", word.text, version);
	if (fix.command[0])
		found_warning(
			&CHECK(exam, "flow_hash"), fix,
			"%s picks a receive queue for UDP by addresses alone, so one core handles all of a host's flows",
			nic->name);
}

/* A bond's members pick the queues. */
static void check_spreading(const struct exam *exam)
{
	if (iface_is(exam->iface, "bond"))
		iface_each(check_flow_hash, (void *)exam);
	else
		check_flow_hash(exam->iface, (void *)exam);
}

static void check_raised_mtu(const struct exam *exam, const struct check *check)
{
	if (exam->mode == WEIR_MODE_NATIVE && exam->iface->mtu > ONE_BUFFER_MTU &&
	    exam->state->settings.relay == WEIR_RELAY_NONE)
		found_warning(
			check, fix_attach(exam),
			"the MTU of %s has risen since Weir was attached, so large frames may be lost",
			exam->name);
}

static void check_frame_handling(const struct exam *exam)
{
	examine_path(exam->findings, exam->state, exam->status);
	if (exam->mode == WEIR_MODE_TC && has_services(exam->state))
		found_failure(&CHECK(exam, "services"), fix_auto(exam),
			      "%s is in tc mode, so the services get no requests there",
			      exam->name);
	if (exam->mode == WEIR_MODE_OFFLOAD)
		return;
	check_filter_order(exam, &CHECK(exam, "filter_order"));
	check_channels(exam, &CHECK(exam, "channels"));
	check_spreading(exam);
	if (exam->at_tc)
		return;
	check_raised_mtu(exam, &CHECK(exam, "mtu"));
	check_peer_gro(exam, &CHECK(exam, "peer_gro"));
	check_vlan_offload(exam);
	check_filters(exam, &CHECK(exam, "filter"));
}

void examine_frame_handling(const struct findings *findings, const struct state *state,
			    const struct interface_status *status)
{
	const struct exam exam = start_exam(findings, state, status);

	check_frame_handling(&exam);
}

static void check_link(const struct exam *exam, const struct check *check)
{
	if (!exam->iface->up)
		found_failure(check, fix_here("ip link set dev %s up", exam->word.text),
			      "%s is down", exam->name);
	else if (!exam->iface->carrier)
		found_failure(check,
			      fix_on("the other end of its cable", "ip link set dev IFACE up"),
			      "%s has no carrier", exam->name);
	else
		found_ok(check, "%s is up", exam->name);
}

static void check_attached(const struct exam *exam, const struct check *check)
{
	if (exam->mode)
		found_ok(check, "Weir is attached to %s", exam->name);
	else if (exam->status->record.name[0])
		found_failure(check, fix_attach(exam), "something has taken Weir's program off %s",
			      exam->name);
	else if (exam->state->present)
		found_warning(check, fix_attach(exam), "Weir is not attached to %s", exam->name);
}

static void check_other_programs(const struct exam *exam, const struct check *check)
{
	const struct hook *hook = &exam->status->hook;

	if (exam->iface->xdp != XDP_ATTACHED_NONE && !hook->xdp_mode)
		not_checked(check, privileges_may_attach() ? NO_FIX : FIX_AS_ROOT,
			    "%s has an XDP program, which may or may not be Weir's", exam->name);
	else if (modes_check_hook(exam->iface, hook, exam->at_tc ? WEIR_MODE_TC : WEIR_MODE_NONE))
		found_failure(
			check,
			hook->other_instance ?
				fix_here("WEIR_PIN_DIR=OTHER_DIR weir detach %s", exam->word.text) :
				fix_here("ip link set dev %s %s off", exam->word.text,
					 hook->xdp_mode == WEIR_MODE_GENERIC ? "xdpgeneric" :
									       "xdp"),
			"Weir cannot attach to %s: %s", exam->name, last_cause().text);
	else if (hook->other_programs && exam->at_tc)
		found_ok(check, "the XDP program '%s' is on %s, and Weir gets at TC what it passes",
			 hook->other_name, exam->name);
	else if (hook->other_programs)
		found_ok(check, "'%s' is on %s through libxdp's dispatcher, which Weir can share",
			 hook->other_name, exam->name);
	else
		found_ok(check, "%s has no other XDP program", exam->name);
}

static void check_mode(const struct exam *exam, const struct check *check,
		       const struct xdp_support *driver)
{
	const struct hook *hook = &exam->status->hook;
	const char *word = exam->word.text;

	if (exam->at_tc)
		found_ok(check, "%s %s in tc mode", exam->name, exam->mode ? "is" : "would be");
	else if (would_get_tc(exam->state, exam->status))
		found_warning(
			check, fix_attach(exam),
			"%s is in %s mode, though no service needs that and tc is faster there",
			exam->name, hook_mode_names[exam->mode]);
	else if (exam->mode == WEIR_MODE_NATIVE || exam->mode == WEIR_MODE_OFFLOAD ||
		 (exam->mode && (exam->status->record.faults & WEIR_FAULT_HIDDEN)))
		found_ok(check, "%s is in %s mode", exam->name, hook_mode_names[exam->mode]);
	else if (exam->mode && !has_services(exam->state))
		found_warning(check, fix_auto(exam), "%s is in generic mode, which is slower",
			      exam->name);
	else if (wanted_channels(exam).words[0])
		found_ok(check, "%s %s in generic mode, the best that its channels allow",
			 exam->name, exam->mode ? "is" : "would be");
	else if (driver->known && !driver->native && !exam->iface->kind[0])
		found_ok(check, "%s %s in generic mode, since its driver has no native XDP",
			 exam->name, exam->mode ? "is" : "would be");
	else if (driver->known && !driver->native)
		found_warning(
			check,
			exam->mode ? fix_here("weir detach %s && weir attach IFACE", word) :
				     fix_here("weir attach IFACE"),
			"the driver of %s has no XDP, and generic mode is slower; use the interfaces beneath it",
			exam->name);
	else if (hook->xdp_mode == WEIR_MODE_GENERIC && hook->dispatcher && hook->other_programs)
		found_warning(check,
			      fix_here("xdp-loader unload --all %s && weir attach %s", word, word),
			      "'%s' keeps %s in generic mode, which is slower", hook->other_name,
			      exam->name);
	else if (exam->mode == WEIR_MODE_GENERIC)
		found_warning(check, fix_here("weir detach %s && weir attach %s", word, word),
			      "%s is in generic mode, which is slower", exam->name);
	else if (driver->known)
		found_ok(check, "the driver of %s has native XDP", exam->name);
	else
		not_checked(check, fix_here("weir attach %s --mode native", word),
			    "on this kernel, only attaching shows whether %s has native XDP",
			    exam->name);
}

static __u32 largest_attached_mtu(const struct state *state)
{
	__u32 largest = 0;
	struct iface iface;

	for_each_attached(ifindex, state)
		if (!iface_by_index(ifindex, &iface))
			largest = MAX(largest, iface.mtu);
	return largest;
}

static struct fix fix_mtu(const struct exam *exam, unsigned int mtu)
{
	return fix_here("ip link set dev %s mtu %u", exam->word.text, mtu);
}

static void check_mtu(const struct exam *exam, const struct check *check,
		      const struct xdp_support *driver)
{
	__u32 mtu = exam->iface->mtu, largest = exam->mode ? largest_attached_mtu(exam->state) : 0;

	if (packet_payload_for(AF_INET, mtu) < WEIR_MIN_PAYLOAD)
		found_failure(check, fix_mtu(exam, MAX(largest, USUAL_MTU)),
			      "%s has MTU %u, which is too small for allreduce", exam->name, mtu);
	else if (mtu > PAGE_MTU && !exam->at_tc &&
		 (driver->known ? driver->native && !driver->multi_buffer :
				  exam->mode == WEIR_MODE_GENERIC))
		found_warning(check, fix_mtu(exam, SAFE_PAGE_MTU),
			      "%s has MTU %u, which %s above its driver's limit for native XDP",
			      exam->name, mtu, driver->known ? "is" : "may be");
	else if (mtu < largest)
		found_warning(
			check, fix_mtu(exam, largest),
			"%s has MTU %u and another interface %u, so large requests and replies are dropped on their way out",
			exam->name, mtu, largest);
	else
		found_ok(check, "%s has MTU %u", exam->name, mtu);
}

static void check_lro(const struct exam *exam, const struct check *check)
{
	if (!iface_has_lro(exam->iface))
		found_ok(check, "%s has LRO off", exam->name);
	else if (exam->mode == WEIR_MODE_NATIVE || exam->mode == WEIR_MODE_OFFLOAD)
		found_ok(check, "%s has LRO on, and its driver runs XDP all the same", exam->name);
	else
		found_warning(check, fix_here("ethtool -K %s lro off", exam->word.text),
			      "%s has LRO on, with which most drivers refuse native XDP",
			      exam->name);
}

static void check_gro(const struct exam *exam, const struct check *check)
{
	if (iface_has_gro(exam->iface))
		found_ok(check, "%s has GRO on", exam->name);
	else if (exam->at_tc && iface_is_in_memory(exam->iface))
		found_ok(check, "%s has GRO off, and its batches arrive whole without it",
			 exam->name);
	else if (exam->state->present && !jobs_exist(exam->state))
		found_ok(check, "%s has GRO off, which only a job would mind", exam->name);
	else
		found_warning(check, fix_here("ethtool -K %s gro on", exam->word.text),
			      "%s has GRO off, so allreduce %s one by one, which is slower",
			      exam->name,
			      exam->at_tc ? "packets are handled" : "results are fanned out");
}

void examine_interface(const struct findings *findings, const struct state *state,
		       const struct interface_status *status)
{
	const struct exam exam = start_exam(findings, state, status);
	struct xdp_support driver;

	if (!status->iface.index) {
		found_warning(&CHECK(&exam, "attached"), fix_here("weir detach %s", exam.word.text),
			      "%s was attached, and no longer exists", exam.name);
		return;
	}
	driver = iface_xdp_support(exam.iface);
	check_link(&exam, &CHECK(&exam, "link"));
	check_other_programs(&exam, &CHECK(&exam, "other_programs"));
	check_attached(&exam, &CHECK(&exam, "attached"));
	check_mode(&exam, &CHECK(&exam, "mode"), &driver);
	if (!exam.at_tc)
		check_lro(&exam, &CHECK(&exam, "lro"));
	check_gro(&exam, &CHECK(&exam, "gro"));
	check_mtu(&exam, &CHECK(&exam, "mtu"), &driver);
	check_frame_handling(&exam);
}
