// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// One program for each hook that `bpf_hook` knows.
#include "burn.h"

enum { XDP_DROP = 1, TC_ACT_SHOT = 2, NF_ACCEPT = 1 };

static __always_inline u64 work(u64 value)
{
	BURN(value, 300); // the work of a hooked program
	return value;
}

SEC("xdp")
int hooked_xdp(void *context)
{
	work(3);
	return XDP_DROP;
}

SEC("tc")
int hooked_tc(void *context)
{
	work(3);
	return TC_ACT_SHOT;
}

SEC("cgroup/connect4")
int hooked_cgroup(void *context)
{
	return 1;
}

SEC("raw_tp/task_rename")
int hooked_tracepoint(void *context)
{
	return 0;
}

SEC("kprobe/vfs_fsync")
int hooked_kprobe(void *context)
{
	return 0;
}

SEC("tc")
int hooked_tcx(void *context)
{
	return 0;
}

SEC("tc")
int hooked_netkit(void *context)
{
	return 0;
}

SEC("netfilter")
int hooked_netfilter(void *context)
{
	return NF_ACCEPT;
}

SEC("lsm/task_setnice")
int hooked_lsm(void *context)
{
	return 0;
}

SEC("iter/task")
int hooked_iter(void *context)
{
	return 0;
}

SEC("uprobe//proc/self/exe:main")
int hooked_uprobe(void *context)
{
	return 0;
}

__noinline int patched_function(int value)
{
	return value + 1;
}

// What the two programs below attach to.
SEC("tc")
int hooked_patched(struct __sk_buff *skb)
{
	return patched_function(skb->len) & 1;
}

SEC("fentry")
int hooked_fentry(void *context)
{
	work(3);
	return 0;
}

SEC("freplace")
int hooked_freplace(int value)
{
	return work(value);
}
