/* SPDX-License-Identifier: MIT */
/*
 * Descriptors that a forked child must not keep. Others learn of a process's death by its sockets
 * closing, and a child such as a data loader would hide that.
 */
#pragma once

#include <stdbool.h>

/* It must not move while it is open. All zeros is closed. */
struct private_fd {
	struct private_fd *next;
	bool open; /* a child finds it false */
	int fd;
};

/* Closes it at the end of its scope, unless private_move() has handed it on. */
#define scoped_private __attribute__((cleanup(private_close))) struct private_fd

/*
 * Makes a system call that returns a descriptor, and gives 0 or -errno, with errno set. A fork() in
 * another thread waits meanwhile, or its child would get a descriptor that is not yet on the list.
 * So the call must not block.
 */
#define private_open(private, call) \
	(private_hold_forks(), private_allow_forks(private_adopt(private, call)))

/* The steps of that, for a call that gives its descriptors another way. The last returns err. */
void private_hold_forks(void);
int private_adopt(struct private_fd *private, int fd);
int private_allow_forks(int err);

void private_move(struct private_fd *to, struct private_fd *from);
void private_close(struct private_fd *private);
/* Whether so many more could be opened just now. */
bool private_has_room(unsigned int count);

static inline int private_fd(const struct private_fd *private)
{
	return private->open ? private->fd : -1;
}
