// SPDX-License-Identifier: MIT
/* Checks whether this host can be a box: its kernel, the caller's privileges, and bpffs. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "control/datapath/programs.h"
#include "control/state/folders.h"
#include "control/state/state.h"
#include "control/sys/privileges.h"
#include "doctor/doctor.h"

#define OLDEST_KERNEL "6.1"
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

static const char *missing_program_type(void)
{
	static const enum bpf_prog_type types[] = { BPF_PROG_TYPE_XDP, BPF_PROG_TYPE_SCHED_CLS,
						    BPF_PROG_TYPE_SK_REUSEPORT };

	programs_capture_log();
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (libbpf_probe_bpf_prog_type(types[i], NULL) != 1)
			return libbpf_bpf_prog_type_str(types[i]);
	return NULL;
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
	const char *missing = may_load() ? missing_program_type() : NULL;
	struct utsname kernel;

	uname(&kernel);
	if (strverscmp(kernel.release, OLDEST_KERNEL) < 0)
		found_failure(&check, FIX_KERNEL, "Linux %s is older than " OLDEST_KERNEL,
			      kernel.release);
	else if (missing)
		found_failure(&check, FIX_KERNEL, "Linux %s loads no BPF programs of type %s",
			      kernel.release, missing);
	else if (jit_is_off())
		found_warning(&check, fix_here("sysctl -w net.core.bpf_jit_enable=1"),
			      "Linux %s interprets the BPF programs that it loads, which is slower",
			      kernel.release);
	else
		found_ok(&check, "Linux %s", kernel.release);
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
