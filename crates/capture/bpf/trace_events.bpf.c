// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// Lists the open perf events that are on a tracepoint or a probe, and carry no BPF program.
#include "kernel_types.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct tracepoint {
	const char *name;
};
struct trace_event_class {
	const char *system;
	void *probe;
};
struct trace_event_call {
	struct trace_event_class *class;
	const char *name;
	struct tracepoint *tp;
};
struct bpf_prog;
struct perf_event {
	struct bpf_prog *prog;
	struct trace_event_call *tp_event;
};
struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct file *file;
};
#pragma clang attribute pop

struct found {
	char category[32];
	char name[95];
	// It is a tracepoint that was compiled in, other than a system call's.
	bool is_static;
};

static bool is_perf_event(struct file *file)
{
	static const char wanted[] = "[perf_event]";
	char name[16] = {};

	bpf_probe_read_kernel_str(name, sizeof(name), BPF_CORE_READ(file, f_path.dentry, d_name.name));
	// Any file can have that name, but only an anonymous one is its own parent.
	if (BPF_CORE_READ(file, f_path.dentry) != BPF_CORE_READ(file, f_path.dentry, d_parent))
		return false;
#pragma unroll
	for (unsigned i = 0; i < sizeof(wanted); i++) {
		if (name[i] != wanted[i])
			return false;
	}
	return true;
}

SEC("iter/task_file")
int perfbee_events(struct bpf_iter__task_file *ctx)
{
	struct file *file = ctx->file;
	struct trace_event_call *call;
	struct perf_event *event;
	struct found found = {};

	if (!file || !is_perf_event(file))
		return 0;
	event = BPF_CORE_READ(file, private_data);
	call = BPF_CORE_READ(event, tp_event);
	if (!call || BPF_CORE_READ(event, prog))
		return 0;
	found.is_static = !!BPF_CORE_READ(call, class, probe);
	bpf_probe_read_kernel_str(found.category, sizeof(found.category), BPF_CORE_READ(call, class, system));
	bpf_probe_read_kernel_str(found.name, sizeof(found.name),
				  found.is_static ? BPF_CORE_READ(call, tp, name) : BPF_CORE_READ(call, name));
	bpf_seq_write(ctx->meta->seq, &found, sizeof(found));
	return 0;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
