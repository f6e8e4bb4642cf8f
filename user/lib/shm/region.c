// SPDX-License-Identifier: MIT
#include "lib/shm/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/util.h"

/* No box gives a run more slots. */
#define WIDEST_WINDOW 4096
/* Besides the next opening, a ring may hold the absence before it and a late one before that. */
#define EXTRA_POSTINGS 2
#define HEADER_BYTES   roundup(sizeof(struct region_header), WEIR_LINE)

static void lay_out(struct region *region, const struct session *session, unsigned int count)
{
	*region = (struct region){ .slots = 1 + session->window,
				   .postings = 1 + session->window + EXTRA_POSTINGS,
				   .rank_count = count,
				   .packet_bytes = sizeof(struct weir_hdr) + session->payload };
	region->queue_bytes = roundup(
		sizeof(struct mailbox) + region->postings * sizeof(struct posting), WEIR_LINE);
	region->mailbox_bytes = region->queue_bytes + region->slots * region->packet_bytes;
	region->bytes = HEADER_BYTES + (count + 1) * region->mailbox_bytes;
}

int region_map(struct region *region, const struct session *session, unsigned int count, int fd)
{
	void *memory;

	lay_out(region, session, count);
	memory = mmap(NULL, region->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return fail_errno("cannot map this host's shared memory (WEIR_SHM=0 does without)");
	region->header = memory;
	return 0;
}

/* The memory counts as a file, and growing one past this limit kills the process with SIGXFSZ. */
static bool is_within_file_limit(size_t bytes)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || bytes <= limit.rlim_cur;
}

bool region_fits(unsigned int count, unsigned int stripes)
{
	struct region largest;

	lay_out(&largest,
		&(struct session){ .payload = WEIR_MAX_PAYLOAD, .window = stripes * WIDEST_WINDOW },
		count);
	return is_within_file_limit(largest.bytes);
}

int region_allocate(struct fork_safe_fd *memory, size_t bytes, const char *advice)
{
	if (!is_within_file_limit(bytes))
		return fail(EFBIG, "cannot make %zu bytes of shared memory under its 'ulimit -f'%s",
			    bytes, advice);
	/* The pages are allocated now, since one that was refused at its first use is a SIGBUS. */
	if (fork_safe_open(memory, memfd_create("weir", MFD_CLOEXEC)) ||
	    TEMP_FAILURE_RETRY(fallocate(memory->fd, 0, 0, (off_t)bytes)))
		return fail_errno("cannot make shared memory%s", advice);
	return 0;
}

int region_create(struct region *region, const struct session *session, unsigned int count,
		  struct fork_safe_fd *memory)
{
	lay_out(region, session, count);
	return region_allocate(memory, region->bytes, " (WEIR_SHM=0 does without)") ?:
		       region_map(region, session, count, memory->fd);
}

void region_unmap(struct region *region)
{
	if (region->header)
		munmap(region->header, region->bytes);
}

struct mailbox *region_mailbox(const struct region *region, unsigned int index)
{
	return (void *)region->header + HEADER_BYTES + index * region->mailbox_bytes;
}

struct weir_hdr *region_packet(const struct region *region, struct mailbox *mailbox,
			       unsigned int slot)
{
	return (void *)mailbox + region->queue_bytes + slot * region->packet_bytes;
}

void region_post(const struct region *region, struct mailbox *mailbox, struct posting posting)
{
	uint64_t posted = atomic_load_explicit(&mailbox->posted, memory_order_relaxed);

	mailbox->queue[posted % region->postings] = posting;
	atomic_store_explicit(&mailbox->posted, posted + 1, memory_order_release);
}

bool region_next(const struct region *region, struct mailbox *mailbox, uint64_t *seen,
		 struct posting *posting)
{
	if (*seen == mailbox->posted)
		return false;
	*posting = mailbox->queue[(*seen)++ % region->postings];
	return true;
}

void region_wake(struct mailbox *mailbox, int socket)
{
	/* Either the sleeper sees what was posted before this, or this sees it asleep. */
	atomic_thread_fence(memory_order_seq_cst);
	if (mailbox->asleep && atomic_exchange(&mailbox->asleep, false))
		send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool region_clear_wakeup(int socket)
{
	char byte;
	ssize_t length = recv(socket, &byte, 1, MSG_DONTWAIT);

	return length > 0 || (length < 0 && errno == EAGAIN);
}
