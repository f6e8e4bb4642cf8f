// SPDX-License-Identifier: MIT
#include "common/number.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"

struct unit {
	const char *name;
	uint64_t factor;
};

/* Returns what follows the number, or NULL. */
static const char *leading_number(const char *text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)*text))
		return NULL;
	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) != 0 ? 10 : 16);
	return errno ? NULL : end;
}

bool parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *value)
{
	const char *rest = leading_number(text, value);

	return rest && !*rest && *value >= min && *value <= max;
}

/* Adds the digits after a decimal point, in units of factor. Fails unless the result is whole. */
static bool add_fraction(const char *digits, size_t count, uint64_t factor, uint64_t *value)
{
	for (size_t i = 0; i < count; i++) {
		if (factor % 10 && digits[i] != '0')
			return false;
		factor = factor % 10 ? factor : factor / 10;
		if (__builtin_add_overflow(*value, (digits[i] - '0') * factor, value))
			return false;
	}
	return true;
}

static bool parse_with_unit(const char *text, const struct unit *units, uint64_t *value)
{
	const char *fraction = leading_number(text, value), *rest;
	size_t digits = 0;

	if (!fraction)
		return false;
	if (*fraction == '.' && isdigit((unsigned char)fraction[1]))
		digits = strspn(++fraction, "0123456789");
	rest = fraction + digits + strspn(fraction + digits, " ");
	for (; units->name; units++)
		if (!strcasecmp(rest, units->name))
			return !__builtin_mul_overflow(*value, units->factor, value) &&
			       add_fraction(fraction, digits, units->factor, value);
	return false;
}

bool parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{ "", 1 },	    { "B", 1 },	       { "K", 1 << 10 },   { "KB", 1 << 10 },
		{ "KiB", 1 << 10 }, { "M", 1 << 20 },  { "MB", 1 << 20 },  { "MiB", 1 << 20 },
		{ "G", 1 << 30 },   { "GB", 1 << 30 }, { "GiB", 1 << 30 }, { 0 },
	};

	return parse_with_unit(text, units, bytes);
}

bool parse_duration(const char *text, uint64_t *ns)
{
	static const struct unit units[] = {
		{ "ns", 1 },
		{ "us", NS_PER_US },
		{ "\u00b5s", NS_PER_US },
		{ "\u03bcs", NS_PER_US },
		{ "usec", NS_PER_US },
		{ "ms", NS_PER_MS },
		{ "msec", NS_PER_MS },
		{ "s", NS_PER_S },
		{ "sec", NS_PER_S },
		{ "second", NS_PER_S },
		{ "seconds", NS_PER_S },
		{ "min", 60 * NS_PER_S },
		{ "minute", 60 * NS_PER_S },
		{ "minutes", 60 * NS_PER_S },
		{ "h", 3600 * NS_PER_S },
		{ "hour", 3600 * NS_PER_S },
		{ "hours", 3600 * NS_PER_S },
		{ 0 },
	};

	return parse_with_unit(text, units, ns);
}

struct duration_text duration_text(uint64_t ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	struct duration_text out;
	size_t unit = 0;

	for (; unit < ARRAY_SIZE(units) - 1 && ns % 1000 == 0; unit++)
		ns /= 1000;
	snprintf(out.text, sizeof(out.text), "%llu%s", (unsigned long long)ns, units[unit]);
	return out;
}

bool parse_bit_rate(const char *text, uint64_t *bits_per_s)
{
	static const struct unit units[] = {
		{ "k", 1000 }, { "M", 1000000 }, { "G", 1000000000 }, { "T", 1000000000000 }, { 0 },
	};
	static const char *const bits[] = { "", "b", "b/s", "bps", "bE", "bit", "bit/s", "bits/s" };
	const char *end = text + strspn(text, "0123456789. ");
	char scaled[32];

	if (!*end++ || (end[0] == 'B' && tolower((unsigned char)end[1]) != 'i') ||
	    snprintf(scaled, sizeof(scaled), "%.*s", (int)(end - text), text) >=
		    (int)sizeof(scaled))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(bits); i++)
		if (!strcasecmp(end, bits[i]))
			return parse_with_unit(scaled, units, bits_per_s);
	return false;
}

bool parse_range(const char *text, uint64_t min, uint64_t max, uint64_t *first, uint64_t *last)
{
	const char *dash = strchr(text, '-');
	char start[24];

	if (snprintf(start, sizeof(start), "%.*s", (int)strcspn(text, "-"), text) >=
	    (int)sizeof(start))
		return false;
	return parse_number(start, min, max, first) &&
	       parse_number(dash ? dash + 1 : text, *first, max, last);
}
