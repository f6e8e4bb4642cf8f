/* SPDX-License-Identifier: MIT */
/*
 * Descriptors that a forked child does not inherit. Other processes learn of a rank's death when
 * its sockets close, and a child that held copies, such as a data loader, would hide that death.
 */
#pragma once

#include <stdbool.h>

/* All zeros means closed. An open one is on a list, so it must not be copied or moved. */
struct fork_safe_fd {
	struct fork_safe_fd *next;
	bool open; /* false in a forked child */
	int fd;
};

/* Closes it at the end of its scope, unless fork_safe_move() has handed it on. */
#define scoped_fork_safe_fd __attribute__((cleanup(fork_safe_close))) struct fork_safe_fd

/*
 * Makes a system call that returns a descriptor, and gives 0 or -errno, with errno set. A fork() in
 * another thread waits meanwhile, or its child would get a descriptor that is not yet on the list.
 * The call must therefore not block.
 */
#define fork_safe_open(safe, call) (forks_hold(), forks_allow(fork_safe_adopt(safe, call)))

/* The steps of that, for calls such as socketpair() and recvmsg(). forks_allow() returns err. */
void forks_hold(void);
int fork_safe_adopt(struct fork_safe_fd *safe, int fd);
int forks_allow(int err);

void fork_safe_move(struct fork_safe_fd *to, struct fork_safe_fd *from);
void fork_safe_close(struct fork_safe_fd *safe);
/* Whether the process could open so many more descriptors just now. */
bool has_free_descriptors(unsigned int count);

static inline int fork_safe_number(const struct fork_safe_fd *safe)
{
	return safe->open ? safe->fd : -1;
}
