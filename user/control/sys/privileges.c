// SPDX-License-Identifier: MIT
#include "control/sys/privileges.h"

#include <sys/capability.h>
#include <sys/prctl.h>

#include "control/sys/socket_helper.h"

static bool has(cap_value_t capability)
{
	cap_flag_value_t value = CAP_CLEAR;
	cap_t now = cap_get_proc();

	cap_get_flag(now, capability, CAP_PERMITTED, &value);
	cap_free(now);
	return value == CAP_SET;
}

/* Drops every capability but these two. */
static int keep_only(cap_value_t one, cap_value_t other)
{
	/* Shrinking the bounding set takes this. Otherwise no_new_privs keeps it out of reach. */
	bool may_bound = has(CAP_SETPCAP);
	cap_t kept = cap_init();
	int failed = !kept;

	for (cap_value_t each = 0; each < cap_max_bits() && !failed; each++) {
		if (each != one && each != other)
			failed = may_bound && cap_drop_bound(each);
		else if (has(each))
			failed = cap_set_flag(kept, CAP_PERMITTED, 1, &each, CAP_SET) ||
				 cap_set_flag(kept, CAP_EFFECTIVE, 1, &each, CAP_SET);
	}
	if (failed || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || cap_set_proc(kept))
		failed = fail_errno("cannot drop capabilities");
	cap_free(kept);
	return failed;
}

static int confine_helper(void)
{
	return keep_only(CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH);
}

int privileges_drop(bool with_helper)
{
	int err = with_helper ? socket_helper_start(confine_helper) : 0;

	/* Some containers get CAP_SYS_ADMIN in the place of CAP_BPF, which is a part of it. */
	return err ?: keep_only(has(CAP_BPF) ? CAP_BPF : CAP_SYS_ADMIN, CAP_NET_ADMIN);
}

bool privileges_may_attach(void)
{
	return has(CAP_SYS_ADMIN);
}

int privileges_check_attach(void)
{
	if (privileges_may_attach())
		return 0;
	return fail(EPERM, "attaching and detaching take CAP_SYS_ADMIN; run weir as root");
}
