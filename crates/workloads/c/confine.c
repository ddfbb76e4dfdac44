// Runs a program with fewer rights. The program need not be reachable with those rights.
// usage: confine [OPTION...] PATH [ARGUMENT...]
//   -C          in new pid, mount, network, cgroup, IPC and UTS namespaces, with their own /proc
//   -P          with -C: first print "pid PID", its id outside
//   -U          as root of a new user namespace
//   -t DIR:SIZE with a tmpfs on DIR that no other process sees
//   -u UID      as this user and group
//   -c NUMBER   with -u: keep this capability; may be repeated
//   -l BYTES    with this hard limit on locked memory
//   -n COUNT    with this hard limit on open files
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call)                                                                                 \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			err(125, #call);                                                           \
	} while (0)

static void own_mounts(void)
{
	MUST(unshare(CLONE_NEWNS));
	MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static void enter_container(int says_pid)
{
	int status;
	pid_t child;

	MUST(unshare(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWUTS));
	MUST(child = fork());
	if (child > 0) {
		if (says_pid)
			dprintf(STDOUT_FILENO, "pid %d\n", child);
		MUST(waitpid(child, &status, 0));
		exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	}
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	own_mounts();
	MUST(mount("proc", "/proc", "proc", 0, NULL));
}

static void put(const char *path, const char *text)
{
	int file;

	MUST(file = open(path, O_WRONLY | O_CLOEXEC));
	MUST(write(file, text, strlen(text)));
}

static void enter_user_namespace(void)
{
	MUST(unshare(CLONE_NEWUSER));
	put("/proc/self/setgroups", "deny");
	put("/proc/self/uid_map", "0 0 1");
	put("/proc/self/gid_map", "0 0 1");
}

static void mount_tmpfs(char *request)
{
	char *folder = strsep(&request, ":"), options[64];

	own_mounts();
	snprintf(options, sizeof(options), "size=%s", request ? request : "16m");
	MUST(mount("tmpfs", folder, "tmpfs", 0, options));
}

static void become(uid_t user, unsigned long long kept)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { kept, kept, kept },
						  { kept >> 32, kept >> 32, kept >> 32 } };

	MUST(prctl(PR_SET_KEEPCAPS, 1));
	MUST(setgroups(0, NULL));
	MUST(setgid(user));
	MUST(setuid(user));
	MUST(syscall(SYS_capset, &header, sets));
	for (int capability = 0; capability < 64; capability++) {
		if (kept >> capability & 1)
			MUST(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0));
	}
}

static void limit(int resource, const char *value)
{
	if (value)
		MUST(setrlimit(resource, &(struct rlimit){ atol(value), atol(value) }));
}

int main(int argc, char **argv)
{
	char *given[128] = {};
	unsigned long long kept = 0;
	int program;

	for (int flag; (flag = getopt(argc, argv, "+CPUt:u:c:l:n:")) != -1;) {
		given[flag] = optarg ? optarg : "";
		if (flag == 'c')
			kept |= 1ULL << atoi(optarg);
	}
	if (given['?'] || optind == argc)
		errx(125, "usage: confine [OPTION...] PATH [ARGUMENT...]");
	MUST(program = open(argv[optind], O_PATH | O_CLOEXEC));
	if (given['C'])
		enter_container(given['P'] != NULL);
	if (given['t'])
		mount_tmpfs(given['t']);
	limit(RLIMIT_MEMLOCK, given['l']);
	limit(RLIMIT_NOFILE, given['n']);
	if (given['U'])
		enter_user_namespace();
	if (given['u'])
		become(atoi(given['u']), kept);
	fexecve(program, argv + optind, environ);
	err(125, "cannot run %s", argv[optind]);
}
