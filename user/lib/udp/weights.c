// SPDX-License-Identifier: MIT
#include "lib/udp/weights.h"

#include "common/util.h"

/* Shares, loads and other fractions are in these parts. */
#define ONE 65536ULL
/* An estimate's first rise after its link was full. It takes nine more to double the estimate. */
#define LEAST_RISE (ONE / 512)
/* A box with less than an equal share divided by this gains too little for the risk, and gets none.
 */
#define SMALL_SHARE 8
/* A host's share grows many times as fast as its estimate, and the hosts are likely to be equal. */
#define FIRST_HOST_RISE (ONE / 8)
/* An estimate stays within this factor of what its link carries, so that it can return quickly. */
#define MOST_SPARE 4
/* Other slots must promise so much more speed, or noise would change them all the time. */
#define LEAST_GAIN (ONE / 400)
/* Whole slots only approach the shares. So many totals are tried, down to 3/4 of the largest. */
#define TOTALS 32

/* How much a host's load grows with its share. With two hosts it does not, and any split is good.
 */
static uint64_t host_slope(const struct weights *weights)
{
	return MAX(weights->hosts, 3) - 2;
}

static uint64_t load_of(const struct weights *weights, unsigned int stripe, unsigned int slots,
			unsigned int total)
{
	const uint64_t share = ONE * slots / total;

	return stripe < weights->hosts ? ONE + host_slope(weights) * share : share;
}

static uint64_t least_share(const struct weights *weights)
{
	return ONE / SMALL_SHARE / weights->count;
}

/* The largest share that the stripe's link can carry while calls have that rate. */
static uint64_t share_at(const struct weights *weights, unsigned int stripe, uint64_t rate)
{
	const uint64_t load = weights->at[stripe].capacity / rate;

	if (!weights->at[stripe].most_slots)
		return 0;
	if (stripe < weights->hosts)
		return (MAX(load, ONE) - ONE) / host_slope(weights);
	return load < least_share(weights) ? 0 : load;
}

static unsigned int total_of(const struct weights *weights, const unsigned int *slots)
{
	unsigned int total = 0;

	for (unsigned int i = 0; i < weights->count; i++)
		total += slots[i];
	return total;
}

/* The rate that the slowest link would allow. */
static uint64_t predict(const struct weights *weights, const unsigned int *slots)
{
	const unsigned int total = total_of(weights, slots);
	uint64_t rate = total ? UINT64_MAX : 0;

	for (unsigned int i = 0; i < weights->count && total; i++) {
		uint64_t load = load_of(weights, i, slots[i], total);

		if (load)
			rate = MIN(rate, weights->at[i].capacity / load);
	}
	return rate;
}

/* The highest rate at which the stripes' shares still make up a whole call. */
static uint64_t best_rate(const struct weights *weights)
{
	uint64_t rate = 1;

	for (uint64_t step = 1ULL << 46; step; step /= 2) {
		uint64_t sum = 0;

		for (unsigned int i = 0; i < weights->count; i++)
			sum += MIN(share_at(weights, i, rate + step), ONE);
		rate += sum >= ONE ? step : 0;
	}
	return rate;
}

static bool choose_slots(struct weights *weights)
{
	const uint64_t rate = best_rate(weights);
	unsigned int slots[WEIR_MAX_STRIPES];
	uint64_t shares[WEIR_MAX_STRIPES], widest = ONE * UINT32_MAX, best;
	bool changed = false;

	for (unsigned int i = 0; i < weights->count; i++) {
		slots[i] = weights->at[i].slots;
		shares[i] = MIN(share_at(weights, i, rate), ONE);
		if (shares[i])
			widest = MIN(widest, weights->at[i].most_slots * ONE * ONE / shares[i]);
	}
	best = predict(weights, slots);
	for (uint64_t try = 0; try < TOTALS; try++) {
		uint64_t total = widest - widest * try / 4 / TOTALS, predicted;

		for (unsigned int i = 0; i < weights->count; i++)
			slots[i] = (shares[i] * total / ONE + ONE / 2) / ONE;
		predicted = predict(weights, slots);
		if (predicted <= best + best * LEAST_GAIN / ONE)
			continue;
		best = predicted;
		changed = true;
		for (unsigned int i = 0; i < weights->count; i++)
			weights->at[i].slots = slots[i];
	}
	return changed;
}

/* The hosts' links are taken to be equal, and all boxes together to have one such link. */
void weights_start(struct weights *weights)
{
	const uint64_t link = ONE * ONE * ONE, hosts = weights->hosts;

	for (unsigned int i = 0; i < weights->count; i++) {
		weights->at[i].capacity =
			i < hosts ? link : link / MAX(hosts, 1) / (weights->count - hosts);
		weights->at[i].rise = i < hosts ? FIRST_HOST_RISE : ONE;
	}
	choose_slots(weights);
}

/*
 * A rise that proves too much slows a call by as much, while all that it can gain is a part of the
 * stripe's share. So once a link has been full, it rises the more slowly, the less it can carry.
 */
static unsigned int next_rise(const struct weights *weights, const struct weight *weight,
			      uint64_t rate)
{
	const uint64_t most = weight->capacity / rate * weights->count / SMALL_SHARE;

	if (weight->rise == ONE)
		return ONE;
	return MAX(MIN(MIN(2ULL * weight->rise, most), ONE - 1), 1);
}

static void estimate(struct weights *weights, struct weight *weight, uint64_t rate, uint64_t load,
		     bool is_full)
{
	const uint64_t carried = rate * load, least = rate * least_share(weights);

	if (!weights->measured)
		weight->capacity = least;
	if (is_full) {
		/* One slow call is more often a pause of some process than a slower link. */
		weight->capacity = MAX(carried, weight->carried);
		weight->rise = LEAST_RISE;
	} else {
		weight->capacity = MAX(weight->capacity, carried);
		weight->capacity += weight->capacity / ONE * weight->rise;
		weight->capacity = MIN(weight->capacity, MOST_SPARE * MAX(carried, least));
		weight->rise = next_rise(weights, weight, rate);
	}
	weight->carried = carried;
}

bool weights_update(struct weights *weights, const unsigned int *used_slots, uint32_t rate,
		    const bool *full)
{
	/* The factor keeps slow links' quotients exact, and leaves the fastest room in 64 bits. */
	const uint64_t fine_rate = rate * 128ULL;
	const unsigned int total = total_of(weights, used_slots);

	for (unsigned int i = 0; i < weights->count; i++)
		estimate(weights, &weights->at[i], fine_rate,
			 load_of(weights, i, used_slots[i], total), full[i]);
	weights->measured = true;
	return choose_slots(weights);
}
