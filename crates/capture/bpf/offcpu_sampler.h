// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which waits become samples, and how much time each stands for.
#pragma once
#include "offcpu_types.h"

// A thread's first waits are all samples, so that a short life has stacks too.
#define FIRST_WAITS 8

const volatile u64 threshold = 1000000;

// Random, so that no rhythm of the program can keep step with the samples.
static __always_inline u64 random_gap(void)
{
	return threshold / 2 + (threshold >> 8) * (bpf_get_prandom_u32() >> 16) / 256 + 1;
}

static __always_inline bool is_own_sample(struct sampler *sampler, u64 length)
{
	return length >= threshold || sampler->seen < FIRST_WAITS;
}

// The time that this wait stands for as a sample, or 0. Short waits are laid end to end, and cut at
// random points; a wait that holds a cut stands for all the time since the cut before.
static __always_inline u64 weigh(struct sampler *sampler, u64 length, bool can_put_off)
{
	u64 period = 0, before = sampler->carry;

	if (length == 0)
		return 0;
	if (is_own_sample(sampler, length)) {
		sampler->seen += sampler->seen < FIRST_WAITS;
		return length;
	}
	sampler->carry += length;
	if (can_put_off && before < sampler->gap)
		return 0;
	for (int cut = 0; cut < 4 && sampler->carry >= sampler->gap; cut++) {
		period += sampler->gap;
		sampler->carry -= sampler->gap;
		sampler->gap = random_gap();
	}
	return period;
}
