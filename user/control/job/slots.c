// SPDX-License-Identifier: MIT
#include "control/job/slots.h"

#include "common/ranks.h"
#include "control/job/pool.h"
#include "control/state/inner_maps.h"

/* Reads the rounds that the run's slots had reached when it gave them back. */
static int read_parking(const struct run *run, struct weir_parking *parking)
{
	int err = map_get(run->state->parked, run->index, parking);

	if (!err && parking->epoch != run->job.epoch)
		*parking = (struct weir_parking){ .epoch = run->job.epoch };
	return err;
}

static int read_seq(const struct run *run, __u32 index, __u32 *seq)
{
	struct weir_slot slot = { 0 };
	int err = map_get_locked(run->state->slots, weir_slot_index(&run->job, index), &slot);

	*seq = slot.seq;
	return err;
}

static __u32 granted_pages(const struct weir_job *job)
{
	return job->granted_pages ?: pool_pages_for(1 + job->window);
}

static void grant(struct weir_job *job, __u32 pages)
{
	job->granted_pages = pages * WEIR_PAGE_SLOTS > job->window ? 0 : pages;
	job->draining = false;
}

#define JUMBOS "weir_jumbos"

/* An opening with a quorum would otherwise show its members the sums that another job left. */
static int clear_jumbo_page(const struct state *state, __u32 page)
{
	static const struct weir_jumbo_slot zeros;
	scoped_fd map = inner_open_pin(state, JUMBOS, page);
	int err = MIN(map, 0);

	for (__u32 slot = 0; slot < WEIR_PAGE_SLOTS && !err; slot++)
		err = map_set(map, slot, &zeros);
	return err;
}

/*
 * Readies the memory for jumbo sums in the run's pages, from that slot on. A change to a map of
 * maps waits for an RCU grace period, so all that are missing are added at once, and are kept.
 */
static int open_jumbo_pages(const struct run *run, __u32 first)
{
	const __u32 end = pool_pages_for(run->job.held_slots);
	__u32 pages[WEIR_MAX_PAGES], count = 0, id;
	int maps[WEIR_MAX_PAGES], err = 0;

	for (__u32 i = pool_pages_for(first); i < end && !err; i++) {
		const __u32 page = run->job.pages[i];
		int map;

		if (!map_get(run->state->jumbos, page, &id)) {
			err = clear_jumbo_page(run->state, page);
			continue;
		}
		map = map_create_array("weir_jumbo", sizeof(struct weir_jumbo_slot),
				       WEIR_PAGE_SLOTS);
		if (map >= 0) {
			pages[count] = page;
			maps[count++] = map;
		}
		err = MIN(map, 0) ?: inner_pin(run->state, JUMBOS, page, map);
	}
	if (!err && count)
		err = map_set_many(run->state->jumbos, pages, maps, count);
	while (count)
		close(maps[--count]);
	return err;
}

int slots_open(struct run *run, __u32 first)
{
	struct weir_job *job = &run->job;
	struct weir_slot slot = { .epoch = job->epoch,
				  .has_parent = job->parent.port != 0,
				  .contributors = job->members };
	struct weir_parking parking;
	int err = weir_is_jumbo(job->payload) ? open_jumbo_pages(run, first) : 0;

	err = err ?: read_parking(run, &parking);
	for (__u32 i = first; i < job->held_slots && !err; i++) {
		slot.seq = parking.seqs[i];
		err = map_set_locked(run->state->slots, weir_slot_index(job, i), &slot);
	}
	/* The XDP program must know of the slots before it grants them. */
	err = err ?: run_save_job(run);
	grant(job, pool_pages_for(job->held_slots));
	return err;
}

int slots_read_calls(const struct run *run, __u32 *calls)
{
	return read_seq(run, WEIR_OPENING_SLOT, calls);
}

int slots_read_rounds(const struct run *run, __u32 *rounds)
{
	return read_seq(run, WEIR_OPENING_SLOT + 1, rounds);
}

/* Counts for each seat the open rounds that wait for it. It takes no lock, lest packets wait. */
static int count_awaited(const struct run *run, __u32 first, unsigned int *awaited)
{
	const __u32 count = MIN(run->job.held_slots - first, WEIR_PAGE_SLOTS);
	struct weir_slot page[WEIR_PAGE_SLOTS];
	int err = map_get_range(run->state->slots, weir_slot_index(&run->job, first), count, page);

	for (const struct weir_slot *slot = page; slot < page + count && !err; slot++)
		if (slot->epoch == run->job.epoch && slot->arrived)
			for_each_rank(seat, slot->contributors & ~slot->arrived)
				awaited[seat]++;
	return err;
}

int slots_read_awaited(const struct run *run, uint64_t *seats)
{
	unsigned int awaited[WEIR_MAX_RANKS] = { 0 }, most = 1;
	int err = 0;

	for (__u32 first = 0; first < run->job.held_slots && !err; first += WEIR_PAGE_SLOTS)
		err = count_awaited(run, first, awaited);
	*seats = 0;
	for_each_rank(seat, run->job.members) {
		if (awaited[seat] > most)
			*seats = 0;
		most = MAX(most, awaited[seat]);
		*seats |= awaited[seat] == most ? RANK_BIT(seat) : 0;
	}
	return err;
}

bool slots_are_settled(const struct run *run, __u32 calls)
{
	for_each_rank(seat, run->job.members) {
		const struct weir_presence *presence = &run->presence[seat];

		if (presence->left_token != run->members[seat].token &&
		    (presence->settled >> 32 != run->job.epoch ||
		     (__s32)((__u32)presence->settled - calls) < 0))
			return false;
	}
	return true;
}

/* Saves each slot's round, so that it rejects old packets if the run gets it back later. */
static int give_back(struct run *run, __u32 keep)
{
	struct weir_parking parking;
	int err = read_parking(run, &parking);

	for (__u32 i = keep; i < run->job.held_slots && !err; i++)
		err = read_seq(run, i, &parking.seqs[i]);
	err = err ?: map_set(run->state->parked, run->index, &parking);
	run->job.held_slots = keep;
	run->job.draining = false;
	return err ?: run_save_job(run);
}

/* Lowers the grant at once. The pages go back when all calls with the larger grant have ended. */
static int shrink(struct run *run, __u32 pages)
{
	struct weir_job *job = &run->job;
	int err = 0;

	/* A call within a smaller grant is within this one too, so a wait under way can go on. */
	if (pages < granted_pages(job) || !job->draining) {
		grant(job, pages);
		err = run_save_job(run) ?: slots_read_calls(run, &job->drain_seq);
	}
	grant(job, pages);
	job->draining = true;
	err = err ?: run_save_job(run);
	if (err || !slots_are_settled(run, job->drain_seq))
		return err;
	return give_back(run, pages * WEIR_PAGE_SLOTS);
}

/*
 * The XDP program may see a write half done. So the new pages are saved before they count, or a
 * late packet could reach a page that its slot once had, and that is now another's of this run.
 */
static int grow(struct run *run, __u32 slots)
{
	const __u32 before = run->job.held_slots;
	int err = pool_take(run, slots);
	const __u32 after = run->job.held_slots;

	run->job.held_slots = before;
	err = err ?: run_save_job(run);
	run->job.held_slots = after;
	err = err ?: slots_open(run, before);
	return err ?: run_save_job(run);
}

int slots_resize(struct run *run, __u32 pages)
{
	struct weir_job *job = &run->job;
	__u32 held = job->held_slots;

	if (pages < pool_pages_for(held))
		return shrink(run, pages);
	if (pages == pool_pages_for(held) && pages == granted_pages(job))
		return 0;
	return grow(run, MIN(pages * WEIR_PAGE_SLOTS, 1 + job->window));
}
