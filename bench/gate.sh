#!/usr/bin/env bash
# How often `diff --fail-above 10` fails an unchanged program, and one that is 30% slower.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

trials=20

# Its arguments are the thousands of turns of each function.
cat >work.c <<'END'
#include <stdlib.h>
#define WORK(name) __attribute__((noipa)) unsigned long name(unsigned long x, long turns) { \
  for (turns *= 100; turns--;) x = (x ^ x >> 29) * 6364136223846793005ul + __LINE__; \
  return x; }
WORK(parse)
WORK(compute)
WORK(print)
int main(int count, char **turns) {
  unsigned long x = 1;
  for (int round = 0; round < 10; round++)
    x = print(compute(parse(x, atol(turns[1])), atol(turns[2])), atol(turns[3]));
  return x == 0;
}
END
gcc -O1 -g -o work work.c

declare -A turns=(
  [old]="15000 25000 10000"
  [same]="15000 25000 10000"
  [all]="19500 32500 13000"
  [one]="15000 32500 10000"
  [faster]="15000 6000 10000"
)
declare -A failures=()

# gate NAME ARGUMENT...: counts a failure of the gate under NAME.
gate() {
  local name=$1 status=0
  shift
  "$PERFBEE" diff --fail-above 10 "$@" >/dev/null 2>gate.log || status=$?
  [[ $status = [03] ]] || { cat gate.log >&2 && exit 1; }
  failures[$name]=$((${failures[$name]:-0} + status / 3))
}

for ((trial = 0; trial < trials; trial++)); do
  for run in 1 2 3 4 5; do
    for version in "${!turns[@]}"; do
      # shellcheck disable=SC2086 # three arguments
      "$PERFBEE" record -q -F 10000 -o "$version.$run" -- ./work ${turns[$version]}
    done
  done
  for version in same all one faster; do
    gate "$version" --old old.? --new "$version".?
  done
  gate single old.1 same.1
done

figure "five a side, unchanged: failures in $trials" "" "${failures[same]}" "at most 1"
figure "five a side, one function faster" "" "${failures[faster]}" "at most 1"
figure "five a side, all 30% slower" "" "${failures[all]}" "at least 18"
figure "five a side, one function 30% slower" "" "${failures[one]}" "at least 18"
figure "one a side, unchanged" "" "${failures[single]}" "at most 1"
