// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The parts of the kernel's tasks, cgroups and files that programs read. A kernel needs to have a
// field only where a program uses it.
#pragma once
#include "base.h"

#define TASK_DEAD 0x80
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
	int nr;
	void *ns;
};
struct pid {
	unsigned int level;
	struct upid numbers[1];
};
struct kernfs_node {
	const char *name;
	u64 id;
};
struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};
struct cgroup_root {
	int hierarchy_id;
};
struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};
struct css_set {
	struct cgroup *dfl_cgrp;
};
struct rq {
	struct task_struct *curr;
	u64 clock;
};
struct cfs_rq {
	struct rq *rq;
	int throttle_count;
	u64 throttled_clock_pelt_time;
	u64 throttled_clock_task_time;
};
struct sched_entity {
	struct cfs_rq *cfs_rq;
};
struct sched_info {
	u64 run_delay;
	u64 last_queued;
};
struct qstr {
	const unsigned char *name;
};
struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
};
struct path {
	struct dentry *dentry;
};
struct file {
	struct path f_path;
	void *private_data;
};
struct fdtable {
	struct file **fd;
};
struct files_struct {
	struct fdtable *fdt;
};
typedef struct {
	u32 val;
} kuid_t;
struct cred {
	kuid_t uid;
};
struct task_struct {
	unsigned int __state;
	long state;
	void *stack;
	unsigned int flags;
	// Unsigned, so that libbpf can narrow the read where the field is one byte.
	unsigned int on_cpu;
	unsigned int on_rq;
	struct sched_entity se;
	struct sched_info sched_info;
	unsigned in_iowait : 1;
	int pid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	char comm[16];
	struct files_struct *files;
	struct css_set *cgroups;
	const struct cred *real_cred;
};
struct pt_regs___size {
	int unused;
};
struct seq_file;
struct bpf_iter_meta {
	struct seq_file *seq;
};
struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};
#pragma clang attribute pop

// The real user id. The idle task is nobody's, and has one that no user can have.
static __always_inline u32 user_of(struct task_struct *task)
{
	return BPF_CORE_READ(task, pid) ? BPF_CORE_READ(task, real_cred, uid.val) : ~0u;
}
