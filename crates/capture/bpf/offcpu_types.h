// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// What offcpu.bpf.c keeps and sends. The Rust side is generated from these.
#pragma once
#include "offcpu_kernel.h"

#define MAX_FRAMES 127
#define FRAME_BYTES (MAX_FRAMES * 8)
#if defined(__TARGET_ARCH_arm64)
#define SYSTEM_CALL_INDEX 35
#else
#define SYSTEM_CALL_INDEX 15
#endif

// What one run of the task iterator does.
enum pass { PASS_ADOPT, PASS_TOTALS, PASS_STACKS };

// The first byte of whatever is in the ring. A piece of a stack has the kind of its message too.
enum message_kind {
	MESSAGE_WAIT,
	MESSAGE_WAKER,
	MESSAGE_TOTALS,
	MESSAGE_NOTHING,
	MESSAGE_PIECE = 0x80,
};

// The low bits of a wait's ADDR: see `perfdata::extension::wait_flag`. WAIT_NEW stays here.
enum wait_flag { WAIT_IO = 1, WAIT_QUOTA = 2, WAIT_CUT = 4, WAIT_NEW = 1 << 8 };

enum held_by { HELD_BY_THREAD, HELD_BY_IDLE, HELD_BY_UNKNOWN };

// Picks among the short waits of one state.
struct sampler {
	// Time in short waits that no sample stands for yet.
	u64 carry;
	// The wait during which `carry` reaches this is the next sample.
	u64 gap;
	// What gaps are on average. A wait this long is a sample of its own.
	u64 spacing;
	// Time whose samples could not be written.
	u64 lost;
	// Waits so far, counted only up to FIRST_WAITS.
	u64 seen;
};

// Where a thread has been since its last switch. One that was just adopted has had none.
enum stay { STAY_UNSEEN, STAY_ON_CPU, STAY_PREEMPTED, STAY_ASLEEP };

// Only with --timeline, whose times are all from the monotonic clock.
struct pause {
	u64 since;
	u64 woken;
	u32 waker;
	u16 waker_kind;
	u16 stay;
};

// The totals and `unaccounted` add up to `since - start`, except while they are being changed.
struct thread {
	u64 start;
	u64 since;
	u64 total[3];
	u64 unaccounted;
	// The length of the sleep that this wait for a CPU follows.
	u64 slept;
	u64 waker_cookie;
	// Its run queue at `since`, and that queue's clock then.
	u64 queue;
	u64 queue_clock;
	// That clock when it was last held against the monotonic one.
	u64 synced;
	// The queue's throttled time when the thread came to wait in it.
	u64 throttled_before;
	// Its `run_delay` when it went to sleep.
	u64 delay_before;
	struct sampler sampler[2];
	struct pause pause;
	// Its last totals are being sent. Newer kernels may preempt that, and the wait must not count.
	// With --timeline it stays so until its last switch.
	u64 is_retiring;
	u32 pid;
	u32 tid;
	u32 state;
	u32 flags;
};

struct identity {
	u32 pid;
	u32 tid;
	u64 cgroup;
	u8 comm[16];
};

// A wait or a waker. The kernel frames, the user frames and the copied stack follow.
struct stack_message {
	u32 kind;
	u32 cpu;
	u64 time;
	// With `start`, names the thread whatever becomes of its id.
	u64 task;
	u64 start;
	// The thread's running time so far, which tells its waits apart.
	u64 ran;
	u64 length[2];
	u64 period[2];
	u64 cookie;
	// The serial of the pieces that came before it with its whole stack, or 0.
	u64 pieces;
	struct identity who;
	struct identity holder;
	u16 held_by;
	// The waker made a system call, and is not among the followed threads.
	u16 is_outsider;
	u32 flags;
	u32 kernel_bytes;
	u32 user_bytes;
	u32 stack_bytes;
	u32 has_registers;
	u64 registers[33];
};

struct totals_message {
	u32 kind;
	u32 cpu;
	u64 time;
	u64 task;
	struct thread thread;
	struct identity who;
};

// From PASS_STACKS, for a thread that is off the CPU: follows its totals.
struct open_wait_stack {
	u32 kernel_bytes;
	u32 has_registers;
	u64 registers[33];
	// What its user stack may end at.
	u64 start_stack;
	u64 thread_data;
	u64 signal_stack;
	u64 signal_stack_size;
	u64 frames[MAX_FRAMES];
};

struct losses {
	// Threads that found the table full.
	u64 unfollowed_threads;
	u64 wakers;
	// Threads whose last totals found the ring full, and the time that no sample of theirs holds.
	u64 departures;
	u64 departed_time[2];
	u64 failed_interrupts;
};
