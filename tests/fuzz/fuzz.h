/* SPDX-License-Identifier: MIT */
/*
 * What the libFuzzer targets share. A target is a file NAME_fuzz.c that defines fuzz(). It may have
 * a dictionary, NAME.dict, and first inputs in seeds/NAME/.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/util.h"

/* What is left of an input. Past its end it gives zeros, which should ask for what is valid. */
struct input {
	const uint8_t *bytes;
	size_t length;
};

void fuzz(struct input *input);

/* Takes a number below limit. */
uint64_t input_below(struct input *input, uint64_t limit);
/* Takes as many bytes as there are, up to length, and fills the rest with zeros. */
void input_copy(struct input *input, void *bytes, size_t length);
/* Takes a few changes, and makes them to those bytes. */
void input_patch(struct input *input, void *bytes, size_t length);
/* Takes all the rest, as a string that lasts until fuzz() returns. */
const char *input_text(struct input *input);

__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *condition);

#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Whether err is 0, or else a failure with a sentence of its own. */
bool is_explained(int err);

/* Defines a function that the linker puts in the place of name. That is then __real_name. */
#define MOCK(type, name, ...)            \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)
