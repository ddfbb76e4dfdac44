#!/usr/bin/env bash
# Python's functions under `record -g`: how right their shares are, and the slowdown beside py-spy's.
# PYTHON names the interpreter.
program=$(realpath "$(dirname "$0")/../crates/workloads/python/shares.py")
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

work=("${PYTHON:-/usr/bin/python3}" -IS "$program" 250)
rate=999

# timed NAME COMMAND...: runs the work under a command, and adds the seconds that it took to NAME.
timed() {
  # py-spy may fail to reap a child that has ended.
  "${@:2}" "${work[@]}" >"$1.out" 2>"$1.log" || grep -q ^seconds "$1.out"
  sed -n 's/^seconds //p' "$1.out" >>"$1"
}

# The median of the differences from the run without a profiler that came before, in percent.
slowdown() {
  paste alone "$1" | awk '{ print 100 * ($2 / $1 - 1) }' | median
}

# Of the four functions, the largest difference between its share of the stacks in $2, which are
# folded, and the share that it measured itself in $1.
largest_error() {
  awk 'NR == FNR { if ($1 != "seconds") measured[$1] = $2; next }
    { for (name in measured) if ($0 ~ ";" name "[; ]") { cost[name] += $NF; total += $NF } }
    END { for (name in measured) print sqrt((100 * cost[name] / total - measured[name]) ^ 2) }' \
    "$1" "$2" | sort -g | tail -1
}

spy=(py-spy record --rate "$rate" --format raw --output spy.folded)
for _ in 1 2 3 4 5; do
  timed alone env
  timed ours "$PERFBEE" record -q -g -e cpu-clock -F "$rate" --
  "$PERFBEE" export -o ours.folded 2>/dev/null
  largest_error ours.out ours.folded >>ours.errors
  timed plain "$PERFBEE" record -q --call-graph fp -e cpu-clock -F "$rate" -o plain.data --
  timed unpaused "${spy[@]}" --nonblocking --
  timed spy "${spy[@]}" --
  largest_error spy.out spy.folded >>spy.errors
done

worst() { sort -g "$1.errors" | tail -1; }
compare "largest error of a function's share" pt "$(worst ours)" "$(worst spy)" "3 points" py-spy
compare "slowdown at $rate Hz" % "$(slowdown ours)" "$(slowdown spy)" "ratio 1.00 or less" py-spy
compare "the same, beside --nonblocking" % "$(slowdown ours)" "$(slowdown unpaused)" none py-spy
compare "the same, beside no Python frames" % "$(slowdown ours)" "$(slowdown plain)" none fp
figure "file, for each sample" B \
  "$(($(stat -c %s perf.data) / $("$PERFBEE" script -G -F tid 2>/dev/null | wc -l)))" none
