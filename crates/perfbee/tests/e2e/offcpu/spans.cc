// Prints what `requests.c` does, for two overloads that exceptions leave.
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long began, ended;

static long now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) static void work(bool fails) {
  began = began ?: now();
  usleep(200);
  ended = now();
  if (fails) throw 1;
}

namespace shop {
struct Till {
  __attribute__((noipa)) int serve(int turn) {
    try {
      work(true);
    } catch (int) {
      work(turn % 3 == 0);
    }
    return turn;
  }
  __attribute__((noipa)) int serve(double turn) { return serve(int(turn)) + 1; }
};
}  // namespace shop

int main() {
  for (int turn = 0; turn < 12; turn++) {
    long before = now();
    began = 0;
    try {
      turn % 2 ? shop::Till().serve(turn) : shop::Till().serve(double(turn));
    } catch (int) {
    }
    printf("shop::Till::serve %ld %ld %ld %ld\n", before, began, ended, now());
  }
}
