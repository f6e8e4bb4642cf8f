// SPDX-License-Identifier: MIT
/* The float32 codec: its wire format, its error bound, and that every implementation agrees. */
#include <endian.h>
#include <fenv.h>
#include <float.h>
#include <math.h>

#include "common/util.h"
#include "lib/codec/fixed_point.h"
#include "support/test.h"

#define MAX_RANKS  64
#define MAX_EXP	   254
#define PAIRS	   (CODEC_BLOCK / 2)
#define BLOCKS	   7
#define VALUES	   (BLOCKS * CODEC_BLOCK)
#define GUARD	   0xa5
#define MISALIGNED 32

static uint32_t random_bits(void)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return state >> 32;
}

static unsigned int random_below(unsigned int limit)
{
	return (uint64_t)random_bits() * limit >> 32;
}

static float random_with_exp(unsigned int exp)
{
	return float_of((random_bits() & ~F32_EXP_MASK) | exp << F32_EXP_SHIFT);
}

/* Up to 40 binades under exp, which spans every place that a value can be rounded at. */
static float random_under_exp(unsigned int exp)
{
	unsigned int drop = random_below(41);

	return random_with_exp(exp > drop ? exp - drop : 0);
}

/* One block through every rank and the middlebox. */
static void allreduce(const struct codec *codec, float in[][CODEC_BLOCK], unsigned int ranks,
		      unsigned int divisor, float *out)
{
	uint64_t sum[PAIRS] = { 0 }, wire[PAIRS];
	uint8_t shared = 0, exp;

	for (unsigned int r = 0; r < ranks; r++) {
		codec->scan(in[r], 1, &exp);
		shared = exp > shared ? exp : shared;
	}
	for (unsigned int r = 0; r < ranks; r++) {
		codec->encode(in[r], 1, &shared, ranks, wire);
		for (int i = 0; i < PAIRS; i++)
			sum[i] = htole64(le64toh(sum[i]) + le64toh(wire[i]));
	}
	codec->decode(sum, 1, &shared, ranks, divisor, out);
}

TEST(portable_is_listed_last)
{
	const struct codec *const *codec = codec_list();

	while (codec[1])
		codec++;
	assert_ptr_equal(*codec, &codec_portable);
}

TEST(wire_format_is_as_documented)
{
	/* With 3 ranks and 1.0 the largest value, one unit is 2^-28. */
	static const struct {
		float low, high;
		uint64_t word;
	} rows[] = {
		{ 1, 0.5F, 0x0800000010000000 },
		{ -1, 1, 0x0ffffffff0000000 },
		{ 1, -1, 0xf000000010000000 },
		{ -0x1p-28F, 0, 0xffffffffffffffff },
		{ -0.0F, FLT_TRUE_MIN, 0 },
		{ 0x1p-29F, 0x3p-29F, 0x0000000200000000 }, /* ties go to even */
		{ 0x5p-29F, -0x3p-29F, 0xfffffffe00000002 },
		{ 0x1.000002p-29F, 0x1.fffffep-30F, 1 },
	};
	float in[CODEC_BLOCK] = { 0 };
	uint64_t wire[PAIRS];
	uint8_t exp;

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		in[2 * i] = rows[i].low;
		in[2 * i + 1] = rows[i].high;
	}
	for (const struct codec *const *codec = codec_list(); *codec; codec++) {
		assert_false((*codec)->scan(in, 1, &exp));
		assert_int_equal(exp, F32_BIAS);
		(*codec)->encode(in, 1, &exp, 3, wire);
		for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
			assert_int_equal(le64toh(wire[i]), rows[i].word);
	}
}

/* Everything that a codec makes of one input, with room around it to catch stray writes. */
struct outputs {
	uint8_t nonfinite, exps[BLOCKS + 8];
	uint8_t wire[VALUES * sizeof(float) + 2 * MISALIGNED];
	uint32_t decoded[VALUES + MISALIGNED], decoded_noise[VALUES + MISALIGNED];
};

struct trial {
	float in[VALUES + MISALIGNED];
	unsigned int blocks, offset, ranks, divisor;
	unsigned int raise; /* how much larger another rank's exponents are */
};

static float random_edge(void)
{
	static const uint32_t edges[] = {
		0,	    1,		2,	    0x00400000, 0x007fffff, 0x00800000, 0x00800001,
		0x3f000000, 0x3f7fffff, 0x3f800000, 0x3fc00000, 0x4b000000, 0x4f000000, 0x7f000000,
		0x7f7fffff, 0x7f800000, 0x7f800001, 0x7fc00000, 0x7fffffff,
	};

	return float_of(edges[random_below(ARRAY_SIZE(edges))] | (random_bits() & 0x80000000));
}

static void random_trial(struct trial *trial)
{
	unsigned int kind = random_below(4), exp = random_below(MAX_EXP + 1);

	trial->blocks = random_below(BLOCKS + 1);
	trial->offset = random_below(MISALIGNED);
	trial->ranks = 1 + random_below(MAX_RANKS);
	trial->divisor = random_below(2) ? trial->ranks : 1;
	trial->raise = random_below(2) ? random_below(32) : 0;
	for (size_t i = 0; i < ARRAY_SIZE(trial->in); i++) {
		if (kind == 0)
			trial->in[i] = float_of(random_bits());
		else if (kind == 1 || (kind == 2 && !random_below(64)))
			trial->in[i] = random_edge();
		else
			trial->in[i] = random_under_exp(exp);
	}
}

static void run_trial(const struct codec *codec, const struct trial *trial, struct outputs *got)
{
	const float *in = trial->in + trial->offset;
	uint8_t *wire = got->wire + trial->offset;
	uint8_t exps[BLOCKS] = { 0 };
	float out[ARRAY_SIZE(got->decoded)];

	memset(got, GUARD, sizeof(*got));
	memset(out, GUARD, sizeof(out));
	got->nonfinite = codec->scan(in, trial->blocks, got->exps);
	for (unsigned int b = 0; b < trial->blocks; b++) {
		unsigned int exp = got->exps[b] + trial->raise;

		exps[b] = exp < UINT8_MAX ? exp : UINT8_MAX;
	}
	codec->encode(in, trial->blocks, exps, trial->ranks, wire);
	codec->decode(wire, trial->blocks, exps, trial->ranks, trial->divisor, out + trial->offset);
	memcpy(got->decoded, out, sizeof(out));
	/* Sums use all 32 bits, which one rank's encoding never does. */
	codec->decode(in, trial->blocks, exps, trial->ranks, trial->divisor, out + trial->offset);
	memcpy(got->decoded_noise, out, sizeof(out));
}

TEST(implementations_match_portable)
{
	struct outputs want, got;
	struct trial trial;

	for (int round = 0; round < 10000; round++) {
		random_trial(&trial);
		run_trial(&codec_portable, &trial, &want);
		for (const struct codec *const *codec = codec_list(); codec[1]; codec++) {
			run_trial(*codec, &trial, &got);
			if (memcmp(&got, &want, sizeof(got)) != 0)
				fail_msg("%s differs in round %d", (*codec)->name, round);
		}
	}
}

/*
 * A sum with no rounding at all: floats are integers of up to 277 bits in units of 2^-149, kept
 * here as signed digits in base 2^32.
 */
struct exact {
	int64_t digits[9];
};

static void exact_add(struct exact *sum, float value, int times)
{
	uint32_t bits = bits_of_float(value), exp = (bits & F32_EXP_MASK) >> F32_EXP_SHIFT;
	uint64_t mantissa = (bits & (F32_EXP_ONE - 1)) | (exp ? F32_EXP_ONE : 0);
	unsigned int place = exp ? exp - 1 : 0;

	mantissa <<= place % 32;
	times = bits >> 31 ? -times : times;
	sum->digits[place / 32] += times * (int64_t)(mantissa & UINT32_MAX);
	sum->digits[place / 32 + 1] += times * (int64_t)(mantissa >> 32);
}

/* From the top down, a step rounds only once the total is too large for the rest to cancel it. */
static double exact_value(const struct exact *sum)
{
	double value = 0;

	for (size_t i = ARRAY_SIZE(sum->digits); i--;)
		value = value * 0x1p32 + (double)sum->digits[i];
	return value * 0x1p-149;
}

static bool within_bound(float got, struct exact sum, unsigned int ranks, unsigned int divisor,
			 float largest)
{
	double want = exact_value(&sum) / divisor;
	double bound =
		ranks * ranks * 0x1p-29 * largest / divisor + 0x1p-23 * fabs(want) + 0x1p-149;

	if (isnan(got))
		return false;
	if (isinf(got))
		return divisor == 1 && (got > 0 ? want : -want) + bound > FLT_MAX;
	exact_add(&sum, got, -(int)divisor);
	return fabs(exact_value(&sum)) / divisor <= bound;
}

static void check_bound(float in[][CODEC_BLOCK], unsigned int ranks)
{
	const unsigned int divisors[] = { 1, ranks };
	struct exact sums[CODEC_BLOCK] = { 0 };
	float largest = 0, out[CODEC_BLOCK];

	for (unsigned int r = 0; r < ranks; r++) {
		for (int i = 0; i < CODEC_BLOCK; i++) {
			exact_add(&sums[i], in[r][i], 1);
			largest = fabsf(in[r][i]) > largest ? fabsf(in[r][i]) : largest;
		}
	}
	for (const struct codec *const *codec = codec_list(); *codec; codec++) {
		for (size_t d = 0; d < ARRAY_SIZE(divisors); d++) {
			allreduce(*codec, in, ranks, divisors[d], out);
			for (int i = 0; i < CODEC_BLOCK; i++)
				if (!within_bound(out[i], sums[i], ranks, divisors[d], largest))
					fail_msg("%s, %u ranks: got %a for %a / %u, with M = %a",
						 (*codec)->name, ranks, out[i],
						 exact_value(&sums[i]), divisors[d], largest);
		}
	}
}

/* The hard cases for a sum, a few to each block. No value has an exponent above exp. */
static float hard_value(float in[][CODEC_BLOCK], unsigned int rank, int i, unsigned int exp)
{
	float fullest = float_of(exp << F32_EXP_SHIFT | (F32_EXP_ONE - 1));

	switch (i % 7) {
	case 0: /* all the headroom, in either half of a pair */
		return fullest;
	case 1:
		return -fullest;
	case 2: /* cancellation */
		return rank % 2 ? -in[rank - 1][i] : random_with_exp(exp);
	case 3: /* rounding errors that all point one way */
		return rank ? in[0][i] : random_under_exp(exp);
	case 4:
		return random_with_exp(random_below(exp + 1));
	case 5:
		return random_with_exp(exp);
	default:
		return random_under_exp(exp);
	}
}

TEST(error_is_bounded_over_the_whole_range)
{
	float in[MAX_RANKS][CODEC_BLOCK];

	for (unsigned int ranks = 1; ranks <= MAX_RANKS; ranks++) {
		for (unsigned int exp = 0; exp <= MAX_EXP; exp++) {
			for (unsigned int r = 0; r < ranks; r++)
				for (int i = 0; i < CODEC_BLOCK; i++)
					in[r][i] = hard_value(in, r, i, exp);
			check_bound(in, ranks);
		}
	}
}

/* The bound is tightest when M is a power of two, and one rank alone sets the exponent. */
TEST(error_is_bounded_beside_an_outlier)
{
	float in[MAX_RANKS][CODEC_BLOCK];

	for (unsigned int ranks = 1; ranks <= MAX_RANKS; ranks++) {
		for (unsigned int r = 0; r < ranks; r++)
			for (int i = 0; i < CODEC_BLOCK; i++)
				in[r][i] = ldexpf(1, -1 - i);
		in[ranks - 1][0] = 1;
		check_bound(in, ranks);
	}
}

static void check_uniform(float value, unsigned int ranks, unsigned int divisor, float want)
{
	float in[MAX_RANKS][CODEC_BLOCK], out[CODEC_BLOCK];

	for (unsigned int r = 0; r < ranks; r++)
		for (int i = 0; i < CODEC_BLOCK; i++)
			in[r][i] = value;
	for (const struct codec *const *codec = codec_list(); *codec; codec++) {
		allreduce(*codec, in, ranks, divisor, out);
		for (int i = 0; i < CODEC_BLOCK; i++)
			assert_int_equal(bits_of_float(out[i]), bits_of_float(want));
	}
}

TEST(ends_of_the_range_are_exact)
{
	for (unsigned int ranks = 1; ranks <= MAX_RANKS; ranks++) {
		check_uniform(FLT_MAX, ranks, ranks, FLT_MAX);
		check_uniform(-FLT_MAX, ranks, ranks, -FLT_MAX);
		check_uniform(FLT_MAX, ranks, 1, ranks > 1 ? INFINITY : FLT_MAX);
		check_uniform(-FLT_MAX, ranks, 1, ranks > 1 ? -INFINITY : -FLT_MAX);
		check_uniform(FLT_TRUE_MIN, ranks, 1, float_of(ranks));
		check_uniform(-FLT_TRUE_MIN, ranks, ranks, -FLT_TRUE_MIN);
		check_uniform(-0.0F, ranks, 1, 0);
	}
}

static void check_nonfinite(const struct codec *codec, float odd, int at)
{
	float in[2 * CODEC_BLOCK], out[2 * CODEC_BLOCK];
	uint64_t wire[2 * PAIRS];
	uint8_t exps[2];

	for (int i = 0; i < 2 * CODEC_BLOCK; i++)
		in[i] = i == at ? odd : -3;
	assert_true(codec->scan(in, 2, exps));
	assert_int_equal(exps[0], F32_BIAS + 1);
	assert_int_equal(exps[1], F32_BIAS + 1);
	codec->encode(in, 2, exps, 4, wire);
	codec->decode(wire, 2, exps, 4, 1, out);
	for (int i = 0; i < 2 * CODEC_BLOCK; i++)
		assert_int_equal(bits_of_float(out[i]), bits_of_float(i == at ? 0 : -3));

	for (int i = 0; i < CODEC_BLOCK; i++)
		in[i] = odd;
	assert_true(codec->scan(in, 1, exps));
	assert_int_equal(exps[0], 0);
}

TEST(nonfinite_values_are_flagged_and_left_out)
{
	static const uint32_t odd[] = { 0x7f800000, 0xff800000, 0x7f800001, 0x7fc00000,
					0xffffffff };

	for (const struct codec *const *codec = codec_list(); *codec; codec++)
		for (size_t i = 0; i < ARRAY_SIZE(odd); i++)
			for (int at = 0; at < 2 * CODEC_BLOCK; at++)
				check_nonfinite(*codec, float_of(odd[i]), at);
}

/* What -ffast-math does to a whole process. */
static void flush_to_zero(void)
{
	fenv_t env;

	fegetenv(&env);
#if defined(__x86_64__)
	env.__mxcsr |= 1 << 15 | 1 << 6; /* FTZ and DAZ */
#elif defined(__aarch64__)
	env.__fpcr |= 1 << 24; /* FZ */
#endif
	fesetenv(&env);
}

/* Tells rounding modes and flushing apart by what they do, since fegetround() may ask the x87. */
static uint64_t arithmetic_fingerprint(void)
{
	volatile float one = 1, nudge = 0x3p-25F, tiny = FLT_TRUE_MIN;
	volatile float up = one + nudge, down = -one - nudge, twice = tiny + tiny;

	return (uint64_t)bits_of_float(twice) << 2 | (bits_of_float(up) & 1) << 1 |
	       (bits_of_float(down) & 1);
}

static void check_environment(const struct codec *codec, int rounding, bool flush)
{
	struct outputs want, got;
	uint64_t before, after, saved;
	struct trial trial;
	int flags;

	random_trial(&trial);
	run_trial(codec, &trial, &want);

	fesetround(rounding);
	if (flush)
		flush_to_zero();
	before = arithmetic_fingerprint();
	feclearexcept(FE_ALL_EXCEPT);
	feraiseexcept(FE_DIVBYZERO);
	feenableexcept(FE_INVALID | FE_OVERFLOW);

	saved = codec_enter();
	run_trial(codec, &trial, &got);
	codec_leave(saved);

	flags = fetestexcept(FE_ALL_EXCEPT);
	after = arithmetic_fingerprint();
	fesetenv(FE_DFL_ENV);
	assert_memory_equal(&got, &want, sizeof(got));
	assert_int_equal(flags, FE_DIVBYZERO);
	assert_int_equal(after, before);
}

TEST(callers_environment_is_ignored_and_kept)
{
	static const int modes[] = { FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO };

	for (const struct codec *const *codec = codec_list(); *codec; codec++)
		for (size_t m = 0; m < ARRAY_SIZE(modes); m++)
			for (int round = 0; round < 200; round++)
				check_environment(*codec, modes[m], round % 2);
}

TEST_MAIN()
