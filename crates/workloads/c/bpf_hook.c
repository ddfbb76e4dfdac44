// Attaches the program hooked_HOOK for each HOOK, and prints "HOOK ID". Then it says "loaded" and
// waits for a line, makes those of the last kinds run, and says "done" and waits for a line.
// usage: bpf_hook MILLISECONDS-OF-CPU-TIME HOOK...
//   xdp=DEVICE, tc=DEVICE, cgroup=FOLDER   without a link, so they stay until their target goes
//   tracepoint, kprobe, uprobe, iter, lsm, netfilter, tcx=DEVICE, netkit=DEVICE
//   fentry, freplace[=DEVICE]              on a BPF program of its own, which may be on a device
//   congestion, scheduler                  struct_ops
// flags: -lbpf
#include "bpf_workload.h"
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

// Older headers lack them.
enum { TCX_EGRESS = 47, NETKIT_PEER = 55 };

static int patched, tcp[2];
static struct bpf_link *operations;

static struct bpf_program *find(struct bpf_object *object, const char *hook)
{
	char name[64];
	struct bpf_program *program;

	snprintf(name, sizeof(name), "hooked_%s", hook);
	if (!(program = bpf_object__find_program_by_name(object, name)))
		errx(2, "no program is called %s", name);
	return program;
}

// `function` is the part of the patched program that it is for, if it is for one.
static struct bpf_program *load_only(const char *hook, const char *function)
{
	if (function && !patched)
		patched = bpf_program__fd(load_only("patched", NULL));

	struct bpf_object *object = open_object("hooks");
	struct bpf_program *wanted = find(object, hook), *program;

	bpf_object__for_each_program(program, object)
		bpf_program__set_autoload(program, program == wanted);
	if (function && bpf_program__set_attach_target(wanted, patched, function))
		err(1, "cannot aim at %s", function);
	load(object);
	return wanted;
}

static int attach_filter(int program, int device)
{
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = device, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program);

	// It may be there already.
	bpf_tc_hook_create(&hook);
	return bpf_tc_attach(&hook, &filter);
}

static void connect_to_self(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	int server = socket(AF_INET, SOCK_STREAM, 0);

	tcp[0] = socket(AF_INET, SOCK_STREAM, 0);
	if (bind(server, (void *)&address, size) || listen(server, 1) ||
	    getsockname(server, (void *)&address, &size) ||
	    setsockopt(tcp[0], IPPROTO_TCP, TCP_CONGESTION, "hooked", strlen("hooked")) ||
	    connect(tcp[0], (void *)&address, size) || (tcp[1] = accept(server, NULL, NULL)) < 0)
		err(1, "cannot connect over loopback");
}

static int attach_operations(const char *hook)
{
	struct bpf_object *object = load(open_object(hook));

	operations = bpf_map__attach_struct_ops(bpf_object__find_map_by_name(object, "operations"));
	if (!operations)
		err(1, "cannot attach to %s", hook);
	if (!strcmp(hook, "congestion"))
		connect_to_self();
	return bpf_program__fd(find(object, hook));
}

static int attach(const char *hook, const char *target)
{
	if (!strcmp(hook, "congestion") || !strcmp(hook, "scheduler"))
		return attach_operations(hook);

	struct bpf_program *program = load_only(hook, !strcmp(hook, "fentry")	? "hooked_patched" :
						      !strcmp(hook, "freplace") ? "patched_function" :
										  NULL);
	int fd = bpf_program__fd(program), failed;
	LIBBPF_OPTS(bpf_netfilter_opts, ipv4_input, .pf = AF_INET, .hooknum = 1, .priority = 1);

	if (!strcmp(hook, "netfilter"))
		failed = !bpf_program__attach_netfilter(program, &ipv4_input);
	else if (!target)
		failed = !bpf_program__attach(program);
	else if (!strcmp(hook, "freplace"))
		failed = attach_filter(patched, if_nametoindex(target)) || !bpf_program__attach(program);
	else if (!strcmp(hook, "xdp"))
		failed = bpf_xdp_attach(if_nametoindex(target), fd, 0, NULL);
	else if (!strcmp(hook, "tc"))
		failed = attach_filter(fd, if_nametoindex(target));
	else if (!strcmp(hook, "tcx"))
		failed = bpf_link_create(fd, if_nametoindex(target), (int)TCX_EGRESS, NULL) < 0;
	else if (!strcmp(hook, "netkit"))
		failed = bpf_link_create(fd, if_nametoindex(target), (int)NETKIT_PEER, NULL) < 0;
	else
		failed = bpf_prog_attach(fd, open(target, O_RDONLY), BPF_CGROUP_INET4_CONNECT, 0);
	if (failed)
		err(1, "cannot attach to %s", hook);
	return fd;
}

static void provoke(void)
{
	char byte = 0;

	if (patched)
		run(patched, 100);
	for (int from = 0; tcp[0] && from < 2; from++) {
		if (write(tcp[from], &byte, 1) != 1 || read(tcp[!from], &byte, 1) != 1)
			err(1, "cannot send over loopback");
	}
	// A scheduler runs when this task comes back.
	if (operations && !tcp[0])
		usleep(1);
}

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: bpf_hook MILLISECONDS HOOK...");
	for (int i = 2; i < argc; i++) {
		char *target = argv[i], *hook = strsep(&target, "=");

		printf("%s %u\n", hook, program_id(attach(hook, target)));
	}
	pause_after("loaded");
	for (long long end = cpu_ns() + atol(argv[1]) * 1000000LL; cpu_ns() < end;)
		provoke();
	pause_after("done");
	return bpf_link__destroy(operations) != 0;
}
