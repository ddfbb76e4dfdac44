# shellcheck shell=bash
# What the benchmarks share. Sourcing it moves to a scratch folder, which is also HOME.

set -euo pipefail
export LC_ALL=C

: "${PERFBEE:?run this through make bench}" "${PERF:?}" "${WORKLOADS:?}"

scratch=$(mktemp -d)
# shellcheck disable=SC2046 # one argument a process id
trap 'kill $(jobs -p) 2>/dev/null || :; wait; rm -rf "$scratch"' EXIT
cd "$scratch"
export HOME=$scratch

# The median of the numbers on standard input.
median() {
  sort -g | awk '{ v[NR] = $1 } END { print (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

# seconds RUNS COMMAND...: the median wall time of a command, which must succeed.
seconds() {
  local runs=$1 run start
  shift
  for ((run = 0; run < runs; run++)); do
    start=$EPOCHREALTIME
    "$@" >/dev/null 2>seconds.log || { cat seconds.log >&2 && exit 1; }
    awk -v start="$start" -v end="$EPOCHREALTIME" 'BEGIN { print end - start }'
  done | median
}

# compare WHAT UNIT OURS THEIRS TARGET [PEER]: prints one result, with its ratio to the peer's.
compare() {
  awk -v what="$1" -v unit="$2" -v ours="$3" -v theirs="$4" -v target="$5" -v peer="${6:-perf}" 'BEGIN {
    printf "%-44s perfbee %9.3f %-2s  %s %9.3f %-2s  ratio %6s  target: %s\n", what, ours, unit,
      peer, theirs, unit, theirs ? sprintf("%.3f", ours / theirs) : "-", target }'
}

# figure WHAT UNIT VALUE TARGET: prints one result that has no peer.
figure() {
  printf '%-44s perfbee %9.3f %-2s  target: %s\n' "$1" "$3" "$2" "$4"
}

# Builds `./calls SECONDS`: 3,000 functions that call each other along 50,000 paths, each 24 deep.
build_calls() {
  awk 'BEGIN {
    print "#include <stdlib.h>\n#include <time.h>\ntypedef unsigned long word;"
    print "extern word (*const next[])(word, int);\nvolatile word sink;"
    for (f = 0; f < 3000; f++) {
      printf "__attribute__((noipa)) word function_%d(word path, int depth) {\n", f
      printf "  path = path * 6364136223846793005ul + %d;\n", 2 * f + 1
      print "  if (depth) return next[(path >> 33) % 3000](path, depth - 1) + 1;"
      print "  for (int turn = 0; turn < 3000; turn++) sink = turn;\n  return path;\n}"
    }
    printf "word (*const next[])(word, int) = {"
    for (f = 0; f < 3000; f++) printf "function_%d,", f
    print "};\nint main(int count, char **arguments) {"
    print "  for (word n = 0; n % 1024 || clock() < atof(arguments[1]) * CLOCKS_PER_SEC; n++)"
    print "    next[n % 50000 % 3000](n % 50000, 21);\n}"
  }' >calls.c
  gcc -O1 -g -fno-omit-frame-pointer -o calls calls.c
}
