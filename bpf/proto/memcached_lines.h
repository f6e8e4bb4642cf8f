/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Scanning the lines of a memcached request in the text or meta protocol, eight bytes at a time. */
#pragma once

#include "proto/proto.h"

/* A command line is a key of up to 250 bytes and a few numbers. */
#define MAX_LINE 384
/* A scan stops here, or where the first buffer ends. A request that goes on counts as a write. */
#define MAX_SCANNED 2048

#define EACH_BYTE 0x0101010101010101ULL
#define LOW_SEVEN (0x7f * EACH_BYTE)

/* Text as it reads when loaded as a little-endian number. */
#define TEXT2(a, b)	  ((a) | (b) << 8)
#define TEXT4(a, b, c, d) (TEXT2(a, b) | TEXT2(c, d) << 16)

/* The request after its frame header, as offsets into the packet. */
struct span {
	__u32 start, end;
};

/* 1 in each byte of word that equals c. */
static __always_inline __u64 bytes_equal(__u64 word, char c)
{
	word ^= c * EACH_BYTE;
	return ~(((word & LOW_SEVEN) + LOW_SEVEN) | word | LOW_SEVEN) >> 7;
}

/* Counts the words that start in these eight bytes. *carry is 1 just after a separator. */
static __always_inline __u64 word_starts(__u64 text, char separator, __u64 *carry)
{
	__u64 separators = bytes_equal(text, separator);
	__u64 blanks = bytes_equal(text, ' ') | bytes_equal(text, '\r') | bytes_equal(text, '\n');
	__u64 starts = (separators << 8 | *carry) & ~blanks;

	*carry = separators >> 56;
	return starts * EACH_BYTE >> 56;
}

struct text_counts {
	__u64 words; /* that follow the separator */
	__u64 newlines;
	__u64 inner_newline; /* not 0 if a line ends before the request does */
	bool whole;	     /* the scan reached the request's end */
};

/* This is inlined, so each caller's loop computes only the counts that the caller uses. */
static __always_inline struct text_counts scan_text(struct xdp_md *ctx, __u32 start, __u32 end,
						    char separator)
{
	struct bytes bytes = BYTES(ctx);
	struct text_counts counts = {};
	__u32 length = end - start, i;
	__u64 carry = 0, first, newlines;
	weir_word *text;

	/* Loads are aligned with the end, so the first overlaps the frame header, which is masked.
	 */
	text = bytes_at(bytes, start + length % 8 - 8, sizeof(*text));
	if (!text)
		return counts;
	first = *text & ~(~0ULL >> length % 8 * 8);
	counts.words = word_starts(first, separator, &carry);
	newlines = bytes_equal(first, '\n');
	counts.newlines = newlines * EACH_BYTE >> 56;
#pragma clang loop unroll(disable)
	for (i = 0; i < MAX_SCANNED / 8 && i < length / 8; i++) {
		text++;
		barrier_var(text);
		if ((void *)(text + 1) > bytes.end)
			break;
		counts.words += word_starts(*text, separator, &carry);
		counts.inner_newline |= newlines;
		newlines = bytes_equal(*text, '\n');
		counts.newlines += newlines * EACH_BYTE >> 56;
	}
	counts.inner_newline |= newlines << 8;
	counts.whole = i >= length / 8;
	return counts;
}

/* Set beside a count of words if a line ends before the request does, or might. */
#define MORE_LINES 0x10000U

/* How many words follow a separator: after a space come keys, and after a newline commands. */
__global int count_words(struct xdp_md *ctx, __u32 start, __u32 end, char separator)
{
	const struct text_counts counts = scan_text(ctx, start, end, separator);

	return (int)(counts.words | (!counts.whole || counts.inner_newline ? MORE_LINES : 0));
}

/* All ones, or 0 for a blank. It has no branch, which the verifier would follow for each byte. */
static __always_inline __u64 visible_mask(__u64 byte)
{
	__s64 margin = ' ' - byte;

	barrier_var(margin);
	return margin >> 63;
}

/* Whether the first line's last word is noreply. */
__global int has_noreply(struct xdp_md *ctx, __u32 start, __u32 end)
{
	const __u64 noreply = TEXT4(' ', 'n', 'o', 'r') | (__u64)TEXT4('e', 'p', 'l', 'y') << 32;
	struct bytes bytes = BYTES(ctx);
	__u8 *at = bytes_at(bytes, start, 1);
	__u64 recent = 0;  /* the last eight bytes, the newest on top */
	__u64 trimmed = 0; /* the same, as of the last visible one */

	if (!at)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 i = 0; i < MAX_LINE && i < end - start; i++, at++) {
		barrier_var(at);
		if ((void *)(at + 1) > bytes.end)
			break;
		recent = recent >> 8 | (__u64)*at << 56;
		trimmed ^= (trimmed ^ recent) & visible_mask(*at);
		if (*at == '\n')
			return trimmed == noreply;
	}
	return false;
}

/* Whether the first line, a meta command, has the flag q. */
__global int has_quiet_flag(struct xdp_md *ctx, __u32 start, __u32 end)
{
	struct bytes bytes = BYTES(ctx);
	__u64 recent = 0; /* the last two bytes, the newest on top */
	__u8 *at;

	/* Start at the key with no space seen, so that a key named q does not pass for the flag. */
	start += sizeof("mg ") - 1;
	at = bytes_at(bytes, start, 1);
	if (!at)
		return false;
#pragma clang loop unroll(disable)
	for (__u32 i = 0; i < MAX_LINE && i < end - start; i++, at++) {
		barrier_var(at);
		if ((void *)(at + 1) > bytes.end)
			break;
		if ((recent | visible_mask(*at)) == TEXT2(' ', 'q'))
			return true;
		if (*at == '\n')
			break;
		recent = recent >> 8 | *at << 8;
	}
	return false;
}

#define TOO_MANY_LINES 0xffff

/* How many newlines there are, or TOO_MANY_LINES if not all of the request can be seen. */
__global int count_lines(struct xdp_md *ctx, __u32 start, __u32 end)
{
	const struct text_counts counts = scan_text(ctx, start, end, '\n');

	return counts.whole && end - start <= MAX_SCANNED ? (int)counts.newlines : TOO_MANY_LINES;
}

/* What a run of meta commands does besides reading values. */
#define META_CHANGES  1
#define META_ASKS_CAS 2

/*
 * The META_ flags of the eight bytes before offset, leaving out the first skipped of them. The four
 * bytes before each byte show whether it starts a command, a key or a flag.
 */
__global int scan_meta_word(struct xdp_md *ctx, __u32 offset, __u32 skipped)
{
	const __u8 *at = bytes_at(BYTES(ctx), offset - 12, 12);
	__u64 text, flags, other_commands, changes;

	if (!at)
		return META_CHANGES;
#define BEFORE(n, c) bytes_equal(*(const weir_word *)(at + 4 - (n)), c)
	text = *(const weir_word *)(at + 4);
	/* A word is a flag unless it is the key, just after "\nmg ". */
	flags = BEFORE(1, ' ') & ~BEFORE(4, '\n');
	other_commands = (BEFORE(1, '\n') & ~bytes_equal(text, 'm')) |
			 (BEFORE(2, '\n') & ~bytes_equal(text, 'g') & ~bytes_equal(text, 'n'));
#undef BEFORE
	/* These flags set a time to live, make a missing item, win its recache, set its token, and
	 * invalidate. */
	changes = bytes_equal(text, 'T') | bytes_equal(text, 'N') | bytes_equal(text, 'R') |
		  bytes_equal(text, 'E') | bytes_equal(text, 'I');
	skipped = skipped % 8 * 8;
	return ((other_commands | (flags & changes)) >> skipped ? META_CHANGES : 0) |
	       ((flags & (bytes_equal(text, 'c') | bytes_equal(text, 'C'))) >> skipped ?
			META_ASKS_CAS :
			0);
}

/* The META_ flags of a request that starts with mg. */
__global int scan_meta_gets(struct xdp_md *ctx, __u32 start, __u32 end)
{
	/* Start at the first key's second byte, so that looking back never leaves the request. */
	__u32 length = end - start - 4, offset = start + 4 + length % 8;
	int found = length % 8 ? scan_meta_word(ctx, offset, 8 - length % 8) : 0;

#pragma clang loop unroll(disable)
	for (int i = 0; i < MAX_SCANNED / 8 && offset < end; i++) {
		offset += 8;
		found |= scan_meta_word(ctx, offset, 0);
	}
	return offset < end ? META_CHANGES : found;
}
