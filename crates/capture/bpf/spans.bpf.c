// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Finds where the spans of one --span begin and end, in the threads that offcpu.bpf.c follows.
//
// There is no return probe. It would replace a return address, which unwinders, exceptions and Go's
// runtime all read. A call is over once any of the probes finds the stack back where it was at entry.
#include "offcpu_types.h"
#include "timeline_ring.h"
#include "user_stack_kernel.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define MOST_RETURN_SITES 16
#define LINK_REGISTER 30
#if defined(__TARGET_ARCH_arm64)
#define MODE_INDEX 33
#define IS_32_BIT(mode) ((mode) & 0x10)
#else
#define MODE_INDEX 17
#define IS_32_BIT(mode) (((mode) & 0xffff) == 0x23)
#endif

enum span_kind { SPAN_FUNCTION, SPAN_GO_FUNCTION, SPAN_MARKERS, SPAN_SYSTEM_CALL };

enum span_state {
	STATE_OPEN,
	// It may be jumping to its own first instruction, as Go does once its stack has grown.
	STATE_LOOPING,
	// It may have made a tail call, and there is a probe where that returns to.
	STATE_TAIL,
	// The same without such a probe, so it may have ended at any time since `seen`.
	STATE_UNWATCHED,
	// An exception or a longjmp left the frame of its first marker at `seen`.
	STATE_ESCAPED,
};

// A thread, or a goroutine and its process.
struct owner {
	u64 address;
	u64 process;
};

struct open_span {
	u64 start;
	u64 seen;
	// The stack pointer at its start. A goroutine's stack moves, so there it counts from the top.
	u64 position;
	u64 entry;
	u64 return_address;
	u32 pid;
	u32 tid;
	u32 state;
	// Pairs of markers that are open within it.
	u32 depth;
};

struct span_faults {
	u64 lost;
	// Spans whose end went unseen.
	u64 cut_short;
	// First markers that no second followed.
	u64 unpaired;
};

const volatile u32 name = 0;
const volatile enum span_kind kind = SPAN_FUNCTION;
const volatile s32 system_call = 0;
// The places after calls of the function that have probes, as distances from its entry.
const volatile u64 return_sites[MOST_RETURN_SITES] = {};

// It is set only while all probes are in place.
bool is_on;
struct span_faults faults;
const enum span_state *unused_state;

// That of offcpu.bpf.c.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct thread);
} threads SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct owner);
	__type(value, struct open_span);
} open_spans SEC(".maps");

// The other return addresses that tail calls have had, and whether each has a probe by now.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct owner);
	__type(value, u8);
} asked_sites SEC(".maps");

// Where the current thread is.
struct place {
	struct owner owner;
	u64 position;
};

static __always_inline struct thread *current_thread(void)
{
	u64 task = bpf_get_current_task();

	return is_on ? bpf_map_lookup_elem(&threads, &task) : 0;
}

static __always_inline bool find_goroutine(u64 *registers, struct place *place)
{
	u64 sp = registers[USER_SP], goroutine = registers[USER_GOROUTINE];
	u64 top = goroutine_top(sp, goroutine);

#if !defined(__TARGET_ARCH_arm64)
	// Before Go 1.17, and in assembly, it is only in thread-local memory.
	if (!top) {
		struct task_struct___stack *task = stack_owner();
		u64 *thread_data = (u64 *)BPF_CORE_READ(task, thread.thread_pointer);

		bpf_probe_read_user(&goroutine, sizeof(goroutine), thread_data - 1);
		top = goroutine_top(sp, goroutine);
	}
#endif
	place->owner = (struct owner){ goroutine, bpf_get_current_pid_tgid() >> 32 };
	place->position = sp - top;
	return top;
}

static __always_inline struct open_span *find_span(u64 *registers, struct place *place)
{
	if (kind != SPAN_GO_FUNCTION || !find_goroutine(registers, place))
		*place = (struct place){ { bpf_get_current_task() }, registers[USER_SP] };
	return is_on ? bpf_map_lookup_elem(&open_spans, &place->owner) : 0;
}

static __always_inline void begin(struct place *place, struct thread *thread, u64 entry)
{
	struct open_span span = { .position = place->position, .entry = entry };

	span.pid = thread->pid;
	span.tid = thread->tid;
	span.seen = span.start = bpf_ktime_get_ns();
	if (bpf_map_update_elem(&open_spans, &place->owner, &span, BPF_ANY)) {
		__sync_fetch_and_add(&faults.lost, 1);
		note_gap(span.start, span.start);
	}
}

static __always_inline void end(struct owner *owner, struct open_span *span, u64 time)
{
	struct timeline_message message = {
		.start = span->start,
		.end = time,
		.tid = span->tid,
		.waker_or_pid = span->pid,
		.kind = TIMELINE_SPAN,
		.cpu_or_name = name,
	};
	// A goroutine may have moved. Its path is found from its end.
	struct thread *thread = kind == SPAN_GO_FUNCTION ? current_thread() : 0;

	if (thread)
		message.tid = thread->tid;
	bpf_map_delete_elem(&open_spans, owner);
	if (!send_to_timeline(&message))
		__sync_fetch_and_add(&faults.lost, 1);
}

// For a span that turns out to have ended earlier.
static __always_inline void end_late(struct owner *owner, struct open_span *span)
{
	if (kind == SPAN_MARKERS && span->state != STATE_ESCAPED) {
		__sync_fetch_and_add(&faults.unpaired, 1);
		bpf_map_delete_elem(&open_spans, owner);
		return;
	}
	if (kind != SPAN_MARKERS)
		__sync_fetch_and_add(&faults.cut_short, 1);
	end(owner, span, span->seen);
}

SEC("uprobe")
int perfbee_begin(u64 *registers)
{
	struct thread *thread = current_thread();
	struct open_span *span;
	struct place place;

	if (!thread)
		return 0;
	span = find_span(registers, &place);
	if (span && span->state != STATE_ESCAPED && place.position < span->position) {
		span->depth++;
		return 0;
	}
	if (span && place.position == span->position &&
	    (span->state == STATE_LOOPING || span->state == STATE_TAIL)) {
		span->state = STATE_OPEN;
		return 0;
	}
	if (span)
		end_late(&place.owner, span);
	begin(&place, thread, registers[USER_IP]);
	return 0;
}

// At a return instruction, or the second marker.
SEC("uprobe")
int perfbee_end(u64 *registers)
{
	struct place place;
	struct open_span *span = find_span(registers, &place);

	if (!span)
		return 0;
	if (place.position >= span->position || (kind == SPAN_MARKERS && !span->depth))
		end(&place.owner, span, bpf_ktime_get_ns());
	else if (span->depth)
		span->depth--;
	return 0;
}

SEC("uprobe")
int perfbee_loop(u64 *registers)
{
	struct place place;
	struct open_span *span = find_span(registers, &place);

	if (span && place.position == span->position)
		span->state = STATE_LOOPING;
	return 0;
}

// Has the recorder put a probe at the return address, unless there is one.
static __always_inline bool is_watched(struct open_span *span)
{
	struct owner site = { span->return_address, span->pid };
	struct timeline_message message = {
		.woken_or_address = span->return_address,
		.end = span->seen,
		.waker_or_pid = span->pid,
		.kind = TIMELINE_TAIL_CALL,
		.cpu_or_name = name,
	};
	u8 *has_probe, not_yet = false;

	for (int index = 0; index < MOST_RETURN_SITES; index++)
		if (return_sites[index] == span->return_address - span->entry)
			return true;
	has_probe = bpf_map_lookup_elem(&asked_sites, &site);
	if (has_probe)
		return *has_probe;
	if (!bpf_map_update_elem(&asked_sites, &site, &not_yet, BPF_NOEXIST))
		send_to_timeline(&message);
	return false;
}

SEC("uprobe")
int perfbee_tail(u64 *registers)
{
	struct place place;
	struct open_span *span = find_span(registers, &place);

	if (!span || place.position != span->position)
		return 0;
#if defined(__TARGET_ARCH_arm64)
	span->return_address = registers[LINK_REGISTER];
#else
	bpf_probe_read_user(&span->return_address, 8, (void *)registers[USER_SP]);
#endif
	span->seen = bpf_ktime_get_ns();
	span->state = is_watched(span) ? STATE_TAIL : STATE_UNWATCHED;
	return 0;
}

// Where a tail call returns to, an exception is caught, or a longjmp lands.
SEC("uprobe")
int perfbee_land(u64 *registers)
{
	struct place place;
	struct open_span *span = find_span(registers, &place);

	if (!span || place.position < span->position || span->state == STATE_ESCAPED)
		return 0;
	if (kind == SPAN_MARKERS) {
		// The second marker may yet come, from another frame.
		span->seen = bpf_ktime_get_ns();
		span->state = STATE_ESCAPED;
		span->depth = 0;
	} else if (span->state == STATE_UNWATCHED && registers[USER_IP] != span->return_address) {
		end_late(&place.owner, span);
	} else {
		end(&place.owner, span, bpf_ktime_get_ns());
	}
	return 0;
}

static __always_inline int abandon(void)
{
	struct owner owner = { bpf_get_current_task() };
	struct open_span *span = is_on ? bpf_map_lookup_elem(&open_spans, &owner) : 0;

	if (span && (kind == SPAN_MARKERS || span->state == STATE_UNWATCHED))
		end_late(&owner, span);
	else if (span)
		end(&owner, span, bpf_ktime_get_ns());
	return 0;
}

SEC("raw_tp/sched_process_exit")
int perfbee_gone(void *ctx)
{
	return abandon();
}

SEC("raw_tp/sched_process_exec")
int perfbee_replaced(void *ctx)
{
	return abandon();
}

SEC("raw_tp/sys_enter")
int BPF_PROG(perfbee_call, u64 *registers, long number)
{
	struct place place = { { bpf_get_current_task() } };
	struct thread *thread = number == system_call ? current_thread() : 0;
	u64 mode = 0;

	if (!thread)
		return 0;
	// Their calls have other numbers.
	bpf_probe_read_kernel(&mode, sizeof(mode), registers + MODE_INDEX);
	if (!IS_32_BIT(mode))
		begin(&place, thread, 0);
	return 0;
}

SEC("raw_tp/sys_exit")
int BPF_PROG(perfbee_called, u64 *registers)
{
	s32 number = -1;

	bpf_probe_read_kernel(&number, sizeof(number), registers + SYSTEM_CALL_INDEX);
	// The return from a signal handler forgets its number.
	return number == system_call || number < 0 ? abandon() : 0;
}
