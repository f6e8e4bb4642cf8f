// SPDX-License-Identifier: MIT
/* The integrity check catches the errors that a plain sum would miss. */
#include "common/check.h"
#include "common/packet.h"
#include "common/util.h"
#include "support/test.h"
#include "support/vectors.h"

#define LINES	  (PACKET_MAX / WEIR_LINE)
#define WORDS	  (LINES * WEIR_LINE_WORDS)
#define LINE_BITS (8 * WEIR_LINE)

enum filling {
	ZEROS,
	ONES,
	SMALL_NUMBERS,
	RANDOM,
	FILLINGS
};

static __u64 words[WORDS];

static void fill(enum filling filling)
{
	for (size_t i = 0; i < WORDS; i++) {
		const __u64 values[] = { 0, UINT64_MAX, i, vectors_mix(i + 1) };

		words[i] = values[filling];
	}
}

static __u32 check_of(size_t lines)
{
	__u64 state = WEIR_CHECK_SEED;

	for (size_t line = 0; line < lines; line++)
		state = weir_check_line(state, words + line * WEIR_LINE_WORDS);
	return weir_check_finish(state);
}

TEST(the_vector_code_agrees_at_every_length)
{
	for (enum filling filling = 0; filling < FILLINGS; filling++) {
		fill(filling);
		for (size_t lines = 1; lines <= LINES; lines++)
			assert_int_equal(check_lines(words, lines), check_of(lines));
	}
}

static void flip(size_t bit)
{
	words[bit / 64] ^= 1ULL << bit % 64;
}

static void swap(size_t a, size_t b, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		__u64 word = words[a + i];

		words[a + i] = words[b + i];
		words[b + i] = word;
	}
}

/* Flips each bit of the first line, alone and with each later bit of the given lines. */
static void flip_pairs(enum filling filling, size_t lines)
{
	__u32 good;

	fill(filling);
	good = check_of(lines);
	for (size_t a = 0; a < LINE_BITS; a++) {
		flip(a);
		assert_int_not_equal(check_of(lines), good);
		for (size_t b = a + 1; b < lines * LINE_BITS; b++) {
			flip(b);
			if (check_of(lines) == good)
				fail_msg("filling %d: bits %zu and %zu go unnoticed", filling, a,
					 b);
			flip(b);
		}
		flip(a);
	}
}

TEST(one_or_two_bits_in_a_line)
{
	for (int filling = 0; filling < FILLINGS; filling++)
		flip_pairs(filling, 1);
}

TEST(two_bits_in_neighbouring_lines)
{
	flip_pairs(ZEROS, 2);
	flip_pairs(RANDOM, 2);
}

/* Swaps every two pieces of the given number of words, within the given lines. */
static void swap_pairs(size_t piece, size_t lines)
{
	for (int filling = SMALL_NUMBERS; filling <= RANDOM; filling++) {
		__u32 good;

		fill(filling);
		good = check_of(lines);
		for (size_t a = 0; a < lines * WEIR_LINE_WORDS; a += piece) {
			for (size_t b = 0; b < a; b += piece) {
				swap(a, b, piece);
				assert_int_not_equal(check_of(lines), good);
				swap(a, b, piece);
			}
		}
	}
}

TEST(swapped_words)
{
	swap_pairs(1, 8);
}

TEST(swapped_lines)
{
	swap_pairs(WEIR_LINE_WORDS, LINES);
}

TEST(lost_or_added_lines_of_zeros)
{
	fill(ZEROS);
	for (size_t a = 1; a <= LINES; a++)
		for (size_t b = 1; b < a; b++)
			assert_int_not_equal(check_of(a), check_of(b));
}

TEST(a_worker_accepts_only_its_own_whole_packets)
{
	const struct session session = { .token = 1, .result_token = 2, .epoch = 3 };
	static const struct {
		struct weir_hdr hdr;
		bool accepted;
	} rows[] = {
#define HEADER(magic, version, kind, its_token, its_epoch) \
	{ .prefix = { magic, version, WEIR_KIND_##kind },  \
	  .token = (its_token),                            \
	  .epoch = (its_epoch) }
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION, RESULT, 2, 3), true },
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION, STATUS, 1, 3), true },
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION, RESULT, 1, 3), false },
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION, STATUS, 2, 3), false },
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION, RESULT, 2, 4), false },
		{ HEADER(WEIR_MAGIC, WEIR_WIRE_VERSION + 1, RESULT, 2, 3), false },
		{ HEADER(0, WEIR_WIRE_VERSION, RESULT, 2, 3), false },
	};
	const size_t lengths[] = { 0, WEIR_LINE - 1, WEIR_LINE + 1, 2 * WEIR_LINE };
	struct weir_hdr packet[2] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		packet[0] = rows[i].hdr;
		packet_seal(packet, WEIR_LINE);
		assert_int_equal(packet_accept(packet, WEIR_LINE, &session), rows[i].accepted);
	}
	packet[0] = rows[0].hdr;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		packet_seal(packet, WEIR_LINE);
		assert_false(packet_accept(packet, lengths[i], &session));
	}
}

TEST_MAIN()
