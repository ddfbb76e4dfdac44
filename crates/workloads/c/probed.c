// Calls functions and passes a marker a known number of times: `probed ROUNDS`.
//
// Each round is one call of each function, and two passes of the marker. It does ROUNDS in the main
// thread, in a thread, in a child, and in a child that runs this program anew without privileges.
// With `wait` it first says `ready` and reads a line. With `raised` it prints the semaphore.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noipa))

#define MARKER()                                                                       \
	if (passed_semaphore)                                                          \
	asm volatile("1: nop\n.pushsection .note.stapsdt, \"\", \"note\"\n.balign 4\n" \
		     ".4byte 8, 3f - 2f, 3\n.asciz \"stapsdt\"\n"                      \
		     "2: .8byte 1b, 0, passed_semaphore\n"                             \
		     ".asciz \"probed\", \"passed\", \"\"\n3: .balign 4\n.popsection" ::: "memory")

__attribute__((section(".probes"))) volatile unsigned short passed_semaphore;

static long rounds;

// `looping` jumps back to its first instruction, and `halved` calls a part that was split off it.
void looping(long turns);
void halved(void);
#define FUNCTION(name, code) ".type " name ", %function\n" name ":\n" code "\n.size " name ", . - " name "\n"
#ifdef __aarch64__
asm(".text\n" FUNCTION("looping", "subs x0, x0, 1\nb.ne looping\nret")
    FUNCTION("halved.part.0", "ret")
    FUNCTION("halved", "str x30, [sp, -16]!\nbl halved.part.0\nldr x30, [sp], 16\nret"));
#else
asm(".text\n" FUNCTION("looping", "dec %rdi\njnz looping\nret")
    FUNCTION("halved.part.0", "ret")
    FUNCTION("halved", "push %rax\ncall halved.part.0\npop %rax\nret"));
#endif

APART void leaf(long round)
{
	MARKER();
	syscall(SYS_getpgid, round % 2 ? 0 : -1);
	MARKER();
}

// Its frame is larger than any copy of a fixed size.
APART void caller(long round)
{
	volatile char large[70000];

	large[0] = 0;
	leaf(round + large[0]);
	asm volatile("");
}

APART void *work(void *unused)
{
	for (long round = 0; round < rounds; round++) {
		caller(round);
		looping(3);
		halved();
	}
	return unused;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	pthread_t thread;
	int status, failed = 0;

	rounds = argc > 1 ? atol(argv[1]) : 0;
	if (!strcmp(mode, "raised"))
		return printf("%d\n", passed_semaphore) < 0;
	if (!strcmp(mode, "wait") && (puts("ready") < 0 || fflush(stdout) || getchar() == EOF))
		return 1;
	work(0);
	if (!strcmp(mode, "alone"))
		return 0;
	if (pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0))
		return 1;
	if (!fork())
		_exit(work(0) != 0);
	if (!fork()) {
		int self = open("/proc/self/exe", O_RDONLY);

		if (!setuid(65534) && !fork())
			fexecve(self, (char *[]){ argv[0], argv[1], "alone", 0 }, environ);
		_exit(wait(&status) < 0 || status);
	}
	while (wait(&status) > 0)
		failed |= status;
	return failed != 0;
}
