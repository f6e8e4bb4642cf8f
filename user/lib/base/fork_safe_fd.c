// SPDX-License-Identifier: MIT
#include "lib/base/fork_safe_fd.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct private_fd *list;

void private_hold_forks(void)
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
	pthread_atfork(private_hold_forks, unlock_list, close_in_child);
}

int private_allow_forks(int err)
{
	unlock_list();
	return err;
}

int private_adopt(struct private_fd *private, int fd)
{
	if (fd < 0)
		return -errno;
	*private = (struct private_fd){ list, true, fd };
	list = private;
	return 0;
}

/* Returns the descriptor, which is still open. */
static int disown(struct private_fd *private)
{
	struct private_fd **place = &list;

	while (*place != private)
		place = &(*place)->next;
	*place = private->next;
	private->open = false;
	return private->fd;
}

void private_move(struct private_fd *to, struct private_fd *from)
{
	if (from->open)
		private_open(to, disown(from));
}

void private_close(struct private_fd *private)
{
	if (!private->open)
		return;
	private_hold_forks();
	close(disown(private));
	unlock_list();
}

bool private_has_room(unsigned int count)
{
	int *fds = calloc(count, sizeof(*fds));
	unsigned int opened = 0;

	private_hold_forks();
	while (fds && opened < count && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
		opened++;
	for (unsigned int i = 0; i < opened; i++)
		close(fds[i]);
	unlock_list();
	free(fds);
	return opened == count;
}
