// SPDX-License-Identifier: MIT
/* Says why an interface is off its fastest path, and what brings that back. */
#include "control/attach/faults.h"
#include "control/state/records.h"
#include "control/sys/nic_settings.h"
#include "doctor/doctor.h"

/* Each ends by attaching, which forgets the interface's faults and reads them anew. */
static struct fix fix_fault(enum weir_fault fault, const struct iface *iface)
{
	const struct phrase name = shell_word(iface->name);

	if (fault == WEIR_FAULT_HIDDEN && faults_will_hide(iface))
		return fix_here("ethtool --set-priv-flags %s rx_striding_rq off && weir attach %s",
				name.text, name.text);
	if (fault == WEIR_FAULT_HIDDEN && iface->mtu > ONE_BUFFER_MTU)
		return fix_here("ip link set dev %s mtu %u && weir attach %s", name.text,
				ONE_BUFFER_MTU, name.text);
	if (fault == WEIR_FAULT_FEW_CHANNELS)
		return fix_here("ethtool -L %s combined %ld && weir attach %s", name.text,
				sysconf(_SC_NPROCESSORS_ONLN), name.text);
	return fix_here("weir attach %s", name.text);
}

/* Nothing that can be set gives a driver what it lacks. */
static bool is_for_good(enum weir_fault fault, const struct iface *iface)
{
	if (fault == WEIR_FAULT_FEW_CHANNELS)
		return nic_most_channels(iface) < sysconf(_SC_NPROCESSORS_ONLN);
	return (fault & (WEIR_FAULT_NO_REDIRECT | WEIR_FAULT_NO_TRANSMIT)) && !iface->kind[0];
}

void examine_path(const struct findings *findings, const struct state *state,
		  const struct interface_status *status)
{
	const struct iface *iface = &status->iface;
	const struct check check = { findings, "path", iface->name };

	for_each_fault(fault, status->hook.mode ? status->record.faults : 0) {
		if (fault->flag == WEIR_FAULT_HIDDEN && status->hook.mode == WEIR_MODE_NATIVE)
			found(&check, services_exist(state) ? VERDICT_FAILURE : VERDICT_WARNING,
			      fix_here("weir detach %1$s && weir attach %1$s --mode %2$s",
				       shell_word(iface->name).text,
				       services_exist(state) ? "generic" : "tc"),
			      "%s is kept in native mode, but %s, so services get no requests there",
			      iface->name, fault->cause);
		else if (is_for_good(fault->flag, iface))
			found_ok(&check, "%s has the fault %s: %s, so %s", iface->name, fault->word,
				 fault->cause, fault->path);
		else
			found_warning(&check, fix_fault(fault->flag, iface),
				      "%s has the fault %s: %s, so %s", iface->name, fault->word,
				      fault->cause, fault->path);
	}
}
