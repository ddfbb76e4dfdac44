// What the workloads that load and run BPF programs share.
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static inline long long nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline long long cpu_ns(void)
{
	return nanoseconds(CLOCK_THREAD_CPUTIME_ID);
}

static inline void raise_file_limit(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

// NAME.bpf.o, beside this program.
static inline const char *object_path(const char *name)
{
	static char path[PATH_MAX + 64];
	char self[PATH_MAX] = "";

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		err(1, "/proc/self/exe");
	snprintf(path, sizeof(path), "%s/%s.bpf.o", dirname(self), name);
	return path;
}

static inline struct bpf_object *open_object(const char *name)
{
	struct bpf_object *object = bpf_object__open(object_path(name));

	if (!object)
		err(1, "cannot open %s", object_path(name));
	return object;
}

// Puts a program in slot 0 of the object's tail-call table, if it has one.
static inline void set_tail_call(struct bpf_object *object, struct bpf_program *program)
{
	struct bpf_map *map;

	bpf_object__for_each_map(map, object) {
		if (bpf_map__type(map) != BPF_MAP_TYPE_PROG_ARRAY)
			continue;
		if (bpf_map_update_elem(bpf_map__fd(map), &(int){ 0 }, &(int){ bpf_program__fd(program) }, 0))
			err(1, "cannot set the tail call");
	}
}

// The second program becomes the tail call of the first.
static inline struct bpf_object *load(struct bpf_object *object)
{
	if (bpf_object__load(object))
		err(1, "cannot load %s", bpf_object__name(object));
	set_tail_call(object, bpf_object__next_program(object, bpf_object__next_program(object, NULL)));
	return object;
}

static inline int first_program(struct bpf_object *object)
{
	return bpf_program__fd(bpf_object__next_program(object, NULL));
}

static inline unsigned program_id(int program)
{
	struct bpf_prog_info info = {};
	__u32 size = sizeof(info);

	if (bpf_obj_get_info_by_fd(program, &info, &size))
		err(1, "cannot describe the program");
	return info.id;
}

static inline unsigned run_on(int program, const void *packet, unsigned size, int times)
{
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = packet, .data_size_in = size, .repeat = times);

	if (bpf_prog_test_run_opts(program, &run))
		err(1, "cannot run the program");
	return run.retval;
}

static inline void run(int program, int times)
{
	static const char packet[64];

	run_on(program, packet, sizeof(packet), times);
}

// Says `word`, then waits for a line or the end of standard input.
static inline void pause_after(const char *word)
{
	char line[64];

	puts(word);
	fflush(stdout);
	if (!fgets(line, sizeof(line), stdin))
		clearerr(stdin);
}
