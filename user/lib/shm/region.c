// SPDX-License-Identifier: MIT
#include "lib/shm/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "common/util.h"

/* No box gives a run more slots. */
#define WIDEST_WINDOW  4096
#define BULLETIN_BYTES roundup(sizeof(struct region_header), WEIR_LINE)

static void lay_out(struct region *commons, const struct session *session, unsigned int places)
{
	*commons = (struct region){ .slots = 1 + session->window,
				    .places = places,
				    .packet_bytes = sizeof(struct weir_hdr) + session->payload };
	commons->queue_bytes = roundup(
		sizeof(struct mailbox) + commons->slots * sizeof(struct posting), WEIR_LINE);
	commons->tray_bytes = commons->queue_bytes + commons->slots * commons->packet_bytes;
	commons->bytes = BULLETIN_BYTES + (places + 1) * commons->tray_bytes;
}

int region_map(struct region *commons, const struct session *session, unsigned int places, int fd)
{
	void *memory;

	lay_out(commons, session, places);
	memory = mmap(NULL, commons->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return fail_errno("cannot map this host's shared memory (WEIR_SHM=0 does without)");
	commons->bulletin = memory;
	return 0;
}

/* The memory counts as a file, and growing one past this limit kills the process with SIGXFSZ. */
static bool is_within_file_limit(const struct region *commons)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || commons->bytes <= limit.rlim_cur;
}

bool region_fits(unsigned int places, unsigned int stripes)
{
	struct region largest;

	lay_out(&largest,
		&(struct session){ .payload = WEIR_MAX_PAYLOAD, .window = stripes * WIDEST_WINDOW },
		places);
	return is_within_file_limit(&largest);
}

int region_create(struct region *commons, const struct session *session, unsigned int places,
		  struct private_fd *memory)
{
	lay_out(commons, session, places);
	if (!is_within_file_limit(commons))
		return fail(
			EFBIG,
			"cannot make %zu bytes of shared memory under its 'ulimit -f' (WEIR_SHM=0 does without)",
			commons->bytes);
	/* A page that the kernel refused only at its first use would be a SIGBUS. */
	if (private_open(memory, memfd_create("weir", MFD_CLOEXEC)) ||
	    TEMP_FAILURE_RETRY(fallocate(memory->fd, 0, 0, (off_t)commons->bytes)))
		return fail_errno("cannot make shared memory (WEIR_SHM=0 does without)");
	return region_map(commons, session, places, memory->fd);
}

void region_unmap(struct region *commons)
{
	if (commons->bulletin)
		munmap(commons->bulletin, commons->bytes);
}

struct mailbox *region_tray(const struct region *commons, unsigned int place)
{
	return (void *)commons->bulletin + BULLETIN_BYTES + place * commons->tray_bytes;
}

struct weir_hdr *region_packet(const struct region *commons, struct mailbox *tray,
			       unsigned int slot)
{
	return (void *)tray + commons->queue_bytes + slot * commons->packet_bytes;
}

void region_post(const struct region *commons, struct mailbox *tray, struct posting posting)
{
	uint64_t posted = atomic_load_explicit(&tray->posted, memory_order_relaxed);

	tray->queue[posted % commons->slots] = posting;
	atomic_store_explicit(&tray->posted, posted + 1, memory_order_release);
}

bool region_next(const struct region *commons, struct mailbox *tray, uint64_t *seen,
		 struct posting *posting)
{
	if (*seen == tray->posted)
		return false;
	*posting = tray->queue[(*seen)++ % commons->slots];
	return true;
}

void region_wake(struct mailbox *tray, int socket)
{
	/* Either the sleeper sees what was posted before this, or this sees it asleep. */
	atomic_thread_fence(memory_order_seq_cst);
	if (tray->asleep && atomic_exchange(&tray->asleep, false))
		send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool region_drain(int socket)
{
	char byte;
	ssize_t length = recv(socket, &byte, 1, MSG_DONTWAIT);

	return length > 0 || (length < 0 && errno == EAGAIN);
}
