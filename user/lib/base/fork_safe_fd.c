// SPDX-License-Identifier: MIT
#include "lib/base/fork_safe_fd.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct fork_safe_fd *list;

void forks_hold(void)
{
	pthread_mutex_lock(&list_lock);
}

static void unlock_list(void)
{
	pthread_mutex_unlock(&list_lock);
}

static void close_in_child(void)
{
	for (; list; list = list->next) {
		close(list->fd);
		list->open = false;
	}
	unlock_list();
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(forks_hold, unlock_list, close_in_child);
}

int forks_allow(int err)
{
	unlock_list();
	return err;
}

int fork_safe_adopt(struct fork_safe_fd *safe, int fd)
{
	if (fd < 0)
		return -errno;
	*safe = (struct fork_safe_fd){ list, true, fd };
	list = safe;
	return 0;
}

/* Takes it off the list, and returns the descriptor, which is still open. */
static int disown(struct fork_safe_fd *safe)
{
	struct fork_safe_fd **place = &list;

	while (*place != safe)
		place = &(*place)->next;
	*place = safe->next;
	safe->open = false;
	return safe->fd;
}

void fork_safe_move(struct fork_safe_fd *to, struct fork_safe_fd *from)
{
	if (from->open)
		fork_safe_open(to, disown(from));
}

void fork_safe_close(struct fork_safe_fd *safe)
{
	if (!safe->open)
		return;
	forks_hold();
	close(disown(safe));
	unlock_list();
}

bool has_free_descriptors(unsigned int count)
{
	int *fds = calloc(count, sizeof(*fds));
	unsigned int opened = 0;

	forks_hold();
	while (fds && opened < count && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
		opened++;
	for (unsigned int i = 0; i < opened; i++)
		close(fds[i]);
	unlock_list();
	free(fds);
	return opened == count;
}
