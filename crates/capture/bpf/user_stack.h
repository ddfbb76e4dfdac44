// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Copies the part of the current thread's user stack that is in use, from any kind of hook.
//
// The copy leaves as pieces, since a page that was never touched cannot be read. The includer
// defines `send_piece`, and STACK_DRAFTS if its hooks can interrupt each other.
#pragma once
#include "user_stack_kernel.h"

#define PIECE_BYTES (7 * PAGE)
#define MOST_PIECES 64
#define PAGES_FOR_A_PIECE 32
// Where the top is not known, as for a fiber, the copy ends here or at the first missing page.
#define BLIND_BYTES (64 << 10)
#ifndef STACK_DRAFTS
#define STACK_DRAFTS 1
#endif

enum piece_kind {
	PIECE_MEMORY,
	PIECE_INTERPRETED,
	// The thread is within `exec`, and has no user stack.
	PIECE_NO_STACK,
	// The sample stands for `address` samples. With 0, another stands for it, and nothing follows.
	PIECE_WEIGHT,
	// The thread is in the copy of a probed instruction, whose own place is `address`.
	PIECE_PROBED,
	// Comes last in a copy of which nothing was refused. It may hold memory.
	PIECE_LAST = 1 << 8,
};

struct piece_header {
	// Counts the copies of one slot on one CPU. The low byte is the slot.
	u64 serial;
	u64 ip;
	u64 sp;
	u64 address;
	u32 kind;
	u32 len;
};

struct stack_piece {
	struct piece_header header;
	u8 bytes[PIECE_BYTES];
};

struct stack_draft {
	u64 registers[USER_REGISTERS];
	// What is still to be copied, and the stack that a signal interrupted, which comes next.
	u64 next;
	u64 top;
	u64 interrupted_sp;
	u64 interrupted_goroutine;
	u32 pieces_left;
	u32 is_blind;
	u32 is_busy;
	struct stack_piece piece;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, STACK_DRAFTS);
	__uint(key_size, 4);
	__uint(value_size, sizeof(struct stack_draft));
} stack_drafts SEC(".maps");

// Its walkers work in the drafts.
#include "interpreter/frames.h"

// Sends the first `size` bytes. False if there was no room.
static bool send_piece(void *ctx, struct stack_piece *piece, u64 size);

static __always_inline void aim(struct stack_draft *draft, u64 sp, u64 top)
{
	draft->next = sp - (sp % PAGE < RED_ZONE ? sp % PAGE : RED_ZONE);
	draft->is_blind = top == 0;
	draft->top = top ?: sp + BLIND_BYTES;
}

// The functions that take a slot are global, so that the verifier checks each only once.
__noinline int plan_copy(u32 slot)
{
	struct stack_draft *draft = bpf_map_lookup_elem(&stack_drafts, &slot);
	u64 sp, top, frame;

	if (!draft)
		return 0;
	sp = draft->registers[USER_SP];
	top = signal_stack_top(sp);
	frame = top ? find_signal_frame(top) : 0;
	draft->pieces_left = MOST_PIECES;
	draft->interrupted_sp = 0;
	if (frame) {
		bpf_probe_read_user(&draft->interrupted_sp, 8, (u64 *)frame + SIGNAL_SP);
		bpf_probe_read_user(&draft->interrupted_goroutine, 8,
				    (u64 *)frame + SIGNAL_GOROUTINE);
	}
	aim(draft, sp, top ?: stack_top(sp, draft->registers[USER_GOROUTINE]));
	return 0;
}

// Adds one page to the piece. Returns whether the next may follow in it.
__noinline int copy_page(u32 slot)
{
	struct stack_draft *draft = bpf_map_lookup_elem(&stack_drafts, &slot);
	u64 from, len, chunk;

	if (!draft || draft->next >= draft->top)
		return false;
	from = draft->next;
	len = draft->piece.header.len;
	chunk = PAGE - from % PAGE;
	if (chunk > draft->top - from)
		chunk = draft->top - from;
	barrier_var(chunk);
	if (chunk > PAGE || len > PIECE_BYTES - PAGE)
		return false;
	draft->next = from + chunk;
	if (len == 0)
		draft->piece.header.address = from;
	if (bpf_probe_read_user(draft->piece.bytes + len, chunk, (void *)from) == 0) {
		draft->piece.header.len = len + chunk;
		return true;
	}
	if (draft->is_blind)
		draft->top = 0;
	return len == 0;
}

// Fills the piece with the next run of memory.
__noinline int fill_piece(u32 slot)
{
	struct stack_draft *draft = bpf_map_lookup_elem(&stack_drafts, &slot);
	u64 sp;

	if (!draft)
		return 0;
	draft->piece.header.kind = PIECE_MEMORY;
	draft->piece.header.len = 0;
	for (int page = 0; page < PAGES_FOR_A_PIECE && copy_page(slot); page++)
		;
	if (--draft->pieces_left == 0)
		draft->piece.header.kind |= PIECE_LAST;
	if (draft->next < draft->top)
		return 0;
	sp = draft->interrupted_sp;
	draft->interrupted_sp = 0;
	if (sp)
		aim(draft, sp, stack_top(sp, draft->interrupted_goroutine));
	else
		draft->piece.header.kind |= PIECE_LAST;
	return 0;
}

static __always_inline bool send_draft(void *ctx, struct stack_draft *draft)
{
	u64 len = draft->piece.header.len;

	barrier_var(len);
	return len <= PIECE_BYTES &&
	       send_piece(ctx, &draft->piece, sizeof(struct piece_header) + len);
}

static __always_inline bool send_pieces(void *ctx, struct stack_draft *draft, u32 slot, u32 weight)
{
	struct piece_header *header = &draft->piece.header;

	header->serial = (header->serial | 0xff) + 1 + slot;
	header->ip = draft->registers[USER_IP];
	header->sp = draft->registers[USER_SP];
	header->len = 0;
	if (weight != 1) {
		header->kind = PIECE_WEIGHT | (weight ? 0 : PIECE_LAST);
		header->address = weight;
		if (!send_draft(ctx, draft) || !weight)
			return false;
	}
	if (is_between_programs()) {
		header->kind = PIECE_NO_STACK | PIECE_LAST;
		return send_draft(ctx, draft);
	}
	header->kind = PIECE_PROBED;
	header->address = probed_address(header->ip);
	if (header->address && !send_draft(ctx, draft))
		return false;
	header->kind = PIECE_INTERPRETED;
	header->len = read_interpreted_frames(slot, futex_address(draft->registers), header->sp);
	if (header->len && !send_draft(ctx, draft))
		return false;
	plan_copy(slot);
	// Keep this loop plain: Linux 5.10 refuses one whose end the compiler lays before its start.
	for (int piece = 0; piece < MOST_PIECES; piece++) {
		fill_piece(slot);
		if (!send_draft(ctx, draft))
			break;
		if (header->kind & PIECE_LAST)
			return true;
	}
	return false;
}

// False if the thread has no user side, or not every piece was sent. Hooks that can interrupt each
// other pass different slots.
static __always_inline bool send_weighted_stack(void *ctx, u32 slot, u32 weight)
{
	u32 key = slot;
	struct stack_draft *draft = bpf_map_lookup_elem(&stack_drafts, &key);
	bool sent;

	if (!draft || draft->is_busy)
		return false;
	draft->is_busy = true;
	barrier();
	sent = read_user_registers(draft->registers) && send_pieces(ctx, draft, slot, weight);
	barrier();
	draft->is_busy = false;
	return sent;
}

static __always_inline bool send_user_stack(void *ctx, u32 slot)
{
	return send_weighted_stack(ctx, slot, 1);
}
