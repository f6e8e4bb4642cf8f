// SPDX-License-Identifier: MIT
/* The public call by which ranks that can talk some other way find whether they share a host. */
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <weir/weir.h>

#include "common/util.h"
#include "lib/base/fork_safe_fd.h"
#include "lib/base/launch.h"

/*
 * A namespace's number means something only within one boot of one kernel. The host's name tells
 * apart guests that were cloned while they ran, and is all there is without /proc.
 */
uint64_t weir_host_id(void)
{
	struct {
		char name[HOST_NAME_MAX + 1], boot[64];
	} texts = { 0 };
	scoped_fork_safe_fd boot = { 0 };
	struct stat network = { 0 };

	gethostname(texts.name, sizeof(texts.name) - 1);
	if (!fork_safe_open(&boot, open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)) &&
	    read(boot.fd, texts.boot, sizeof(texts.boot)) < 0)
		texts.boot[0] = '\0';
	stat("/proc/thread-self/ns/net", &network);
	return keyed_hash(&texts, sizeof(texts), network.st_ino, geteuid());
}
