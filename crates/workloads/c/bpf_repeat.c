// Loads OBJECT.bpf.o, and has each of THREADS threads run its first program RUNS times. Prints what
// the program returns.
// usage: bpf_repeat OBJECT THREADS RUNS
// flags: -lbpf
#include "bpf_workload.h"
#include <pthread.h>

static int program, runs;

static void *repeat(void *unused)
{
	static const char packet[64];

	printf("returns %u\n", run_on(program, packet, sizeof(packet), runs));
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[16];

	if (argc != 4 || atoi(argv[2]) > 16)
		errx(2, "usage: bpf_repeat OBJECT THREADS RUNS");
	program = first_program(load(open_object(argv[1])));
	runs = atoi(argv[3]);
	for (int i = 0; i < atoi(argv[2]); i++)
		pthread_create(&threads[i], NULL, repeat, NULL);
	for (int i = 0; i < atoi(argv[2]); i++)
		pthread_join(threads[i], NULL);
	return 0;
}
