#!/usr/bin/env bash
# What recording costs: starting and stopping, keeping up at a high rate, and being killed.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

ours=$(seconds 7 "$PERFBEE" record -o ours.data -- true)
theirs=$(seconds 7 "$PERF" record -o theirs.data -- true)
compare "record -- true" s "$ours" "$theirs" "ratio 0.20 or less"

# Attaching keeps the workload's time out of the recorder's.
pids=()
for ((cpu = 0; cpu < $(nproc); cpu++)); do
  "$WORKLOADS/spin" 600000 &
  pids+=($!)
done
targets=$(IFS=, && echo "${pids[*]}")

# under_load NAME PROGRAM: adds a line of CPU seconds and megabytes to NAME.costs.
under_load() {
  /usr/bin/time -o time.log -f '%U %S %M' \
    "$2" record -q -e cpu-clock -F 20000 -g -p "$targets" -o "$1.data" -- sleep 5
  awk '{ print $1 + $2, $3 / 1024 }' time.log >>"$1.costs"
}

column() {
  cut -d' ' -f"$2" "$1.costs" | median
}

lost=0
for _ in 1 2 3; do
  under_load ours "$PERFBEE"
  under_load theirs "$PERF"
  "$PERFBEE" report -i ours.data --stdio --sort comm -g none >report.txt 2>&1
  more=$(sed -n 's/.*warning: \([0-9]*\) records .* were lost.*/\1/p' report.txt | head -1)
  lost=$((lost + ${more:-0}))
done
what="-F 20000 -g, $(nproc) CPUs, 5 s"
figure "$what: samples" "" "$("$PERFBEE" script -i ours.data -F tid | wc -l)" "100,000 a CPU"
figure "$what: lost" "" "$lost" "0"
compare "$what: recorder's CPU" s "$(column ours 1)" "$(column theirs 1)" "ratio 1.00 or less"
compare "$what: peak memory" MB "$(column ours 2)" "$(column theirs 2)" "under 64 MB"

"$PERFBEE" record -q -k realtime -p "$targets" -o killed.data &
recorder=$!
disown
sleep 2
kill -KILL "$recorder"
killed=$EPOCHREALTIME
last=$("$PERFBEE" script -i killed.data -F time 2>/dev/null | tail -1 | tr -d ' :')
figure "kill -9: time without samples at the end" s \
  "$(awk -v killed="$killed" -v last="$last" 'BEGIN { print killed - last }')" "under 1 s"
