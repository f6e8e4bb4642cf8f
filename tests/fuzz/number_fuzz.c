// SPDX-License-Identifier: MIT
/* Numbers as users write them, against arithmetic that cannot overflow; and workloads. */
#include <math.h>

#include "common/number.h"
#include "fuzz/fuzz.h"
#include "plan/service/workload.h"

/* The number that the text starts with, to 64 bits. */
static long double leading(const char *text)
{
	char *digits = strndup(text, strspn(text, "0123456789."));
	long double value = strtold(digits, NULL);

	free(digits);
	return value;
}

/* It must be the text's number times one of the factors, which end with 0. */
static void check_scaled(const char *text, uint64_t value, const uint64_t *factors)
{
	bool found = !strncasecmp(text, "0x", 2);

	for (; *factors; factors++)
		found |= fabsl(leading(text) * *factors - value) <= value * 0x1p-62L;
	require(found);
}

static void check_workload(const char *text)
{
	static struct workload workload;
	int err = workload_parse(&workload, text, 0);
	double shares = 0;

	require(is_explained(err));
	if (err)
		return;
	for (unsigned int i = 0; i < workload.count; i++)
		shares += workload.types[i].share;
	require(fabs(shares - 1) < 1e-9 && workload_mean_ns(&workload) > 0);
}

void fuzz(struct input *input)
{
	const char *text = input_text(input);
	uint64_t value, last;

	if (parse_number(text, 0, UINT64_MAX, &value))
		check_scaled(text, value, (uint64_t[]){ 1, 0 });
	if (parse_range(text, 1, UINT16_MAX, &value, &last))
		require(value >= 1 && value <= last && last <= UINT16_MAX);
	if (parse_size(text, &value))
		check_scaled(text, value, (uint64_t[]){ 1, 1 << 10, 1 << 20, 1 << 30, 0 });
	if (parse_duration(text, &value))
		check_scaled(text, value,
			     (uint64_t[]){ 1, NS_PER_US, NS_PER_MS, NS_PER_S, 60 * NS_PER_S,
					   3600 * NS_PER_S, 0 });
	if (parse_bit_rate(text, &value))
		check_scaled(text, value,
			     (uint64_t[]){ 1000, 1000000, 1000000000, 1000000000000, 0 });
	check_workload(text);
}
