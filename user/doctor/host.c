// SPDX-License-Identifier: MIT
/* Checks whether this host can be a box: its kernel, the caller's privileges, and bpffs. */
#include <bpf/bpf.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "control/datapath/features.h"
#include "control/datapath/programs.h"
#include "control/state/folders.h"
#include "control/state/state.h"
#include "control/sys/privileges.h"
#include "doctor/doctor.h"

#define FIX_KERNEL                   \
	fix_on("Debian 12 or later", \
	       "apt install linux-image-$(dpkg --print-architecture) && reboot")

/* In a user namespace the capabilities look right but allow no BPF, so the kernel is asked too. */
static bool may_load(void)
{
	scoped_fd map =
		bpf_map_create(BPF_MAP_TYPE_DEVMAP, NULL, sizeof(__u32), sizeof(__u32), 1, NULL);

	return map != -EPERM && privileges_may_attach();
}

/* Only the initial network namespace has this sysctl. Elsewhere the JIT is taken to be on. */
static bool jit_is_off(void)
{
	FILE *file = fopen("/proc/sys/net/core/bpf_jit_enable", "re");
	bool off = file && fgetc(file) == '0';

	if (file)
		fclose(file);
	return off;
}

static void check_kernel(const struct findings *findings)
{
	const struct check check = { findings, "kernel", NULL };
	struct feature_name missing;
	struct utsname kernel;

	uname(&kernel);
	if (!may_load()) {
		not_checked(&check, FIX_AS_ROOT,
			    "only loading programs shows whether Linux %s has all that Weir needs",
			    kernel.release);
		return;
	}
	programs_capture_log();
	missing = features_find_missing();
	if (missing.text[0])
		found_failure(&check, FIX_KERNEL, "Linux %s lacks %s, which Linux 6.1 has",
			      kernel.release, missing.text);
	else if (jit_is_off())
		found_warning(&check, fix_here("sysctl -w net.core.bpf_jit_enable=1"),
			      "Linux %s interprets the BPF programs that it loads, which is slower",
			      kernel.release);
	else
		found_ok(&check, "Linux %s has all that Weir needs", kernel.release);
}

static void check_privileges(const struct findings *findings)
{
	const struct check check = { findings, "privileges", NULL };

	if (may_load())
		found_ok(&check, "this process may load and attach programs");
	else if (privileges_check_attach())
		found_warning(&check, FIX_AS_ROOT, "%s, as do some checks", last_cause().text);
	else
		found_failure(
			&check, fix_on("the host, outside any container", "sudo weir doctor"),
			"the kernel refuses BPF to this process, as it does in a user namespace or without CAP_NET_ADMIN");
}

static void check_bpffs(const struct findings *findings)
{
	const struct check check = { findings, "bpffs", state_dir() };
	const struct phrase dir = shell_word(state_dir());
	int err = state_check_bpffs(state_dir());

	if (!err)
		found_ok(&check, "%s is on a BPF file system", state_dir());
	else if (err == -EPERM)
		not_checked(&check, FIX_AS_ROOT, "%s", last_cause().text);
	else if (!strcmp(state_dir(), STATE_DEFAULT_DIR))
		found_failure(&check, fix_here("mount -t bpf bpf /sys/fs/bpf"),
			      "%s ('ip netns exec' hides any under /sys)", last_cause().text);
	else
		found_failure(&check,
			      fix_here("mkdir -p %s && mount -t bpf -o mode=700 bpf %s", dir.text,
				       dir.text),
			      "%s", last_cause().text);
}

void examine_host(const struct findings *findings)
{
	check_kernel(findings);
	check_privileges(findings);
	check_bpffs(findings);
}
