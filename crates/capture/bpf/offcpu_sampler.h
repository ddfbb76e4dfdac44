// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Which waits become samples, and how much time each stands for.
//
// A thread's short waits are laid end to end and cut at random points, one spacing apart on
// average. A wait that holds a cut stands for all the time since the cut before, so the total is
// exact whatever the spacing is. Each CPU widens it until its samples are few enough.
#pragma once
#include "offcpu_types.h"

// A thread's first waits are all samples, so that a short life has stacks too.
#define FIRST_WAITS 8
#define WIDEST_SPACING_NS 250000000
#define WINDOW_SAMPLES 64

const volatile u64 threshold = 10000000;
const volatile u64 narrowest_spacing = 1000000;
// A CPU aims for between one and two times WINDOW_SAMPLES of short waits in this time.
const volatile u64 window = 64000000;

struct pace {
	u64 spacing;
	u64 window_start;
	u64 window_samples;
};

static __always_inline u64 spacing_of(struct pace *pace)
{
	return pace->spacing > narrowest_spacing ? pace->spacing : narrowest_spacing;
}

static __always_inline void count_sample(struct pace *pace, u64 now)
{
	u64 elapsed = now - pace->window_start, spacing = spacing_of(pace);

	if (++pace->window_samples < WINDOW_SAMPLES && elapsed < window)
		return;
	if (elapsed >= window)
		pace->spacing = spacing - spacing / 4;
	else if (elapsed < window / 2 && spacing < WIDEST_SPACING_NS)
		pace->spacing = spacing + spacing / 4 + 1;
	pace->window_start = now;
	pace->window_samples = 0;
}

// Random, so that no rhythm of the program can keep step with the samples.
static __always_inline u64 random_gap(u64 spacing)
{
	return spacing / 2 + (spacing >> 8) * (bpf_get_prandom_u32() >> 16) / 256 + 1;
}

static __always_inline void start_sampler(struct sampler *sampler, struct pace *pace)
{
	sampler->spacing = spacing_of(pace);
	sampler->gap = random_gap(sampler->spacing);
}

static __always_inline bool is_own_sample(struct sampler *sampler, u64 length)
{
	return length >= threshold || length >= sampler->spacing || sampler->seen < FIRST_WAITS;
}

// The time that this wait stands for as a sample, or 0.
static __noinline u64 weigh(struct sampler *sampler, struct pace *pace, u64 length, u64 now,
			    bool can_put_off)
{
	u64 period = 0;

	if (is_own_sample(sampler, length)) {
		sampler->seen += sampler->seen < FIRST_WAITS;
		period = length;
	} else {
		can_put_off = can_put_off && sampler->carry < sampler->gap;
		sampler->carry += length;
		if (can_put_off || sampler->carry < sampler->gap)
			return 0;
		for (int cut = 0; cut < 4 && sampler->carry >= sampler->gap; cut++) {
			period += sampler->gap;
			sampler->carry -= sampler->gap;
			sampler->gap = random_gap(sampler->spacing);
		}
	}
	if (length < threshold)
		count_sample(pace, now);
	sampler->spacing = spacing_of(pace);
	return period;
}
