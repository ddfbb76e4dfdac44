#!/usr/bin/env bash
# What `record --off-cpu` costs: each switch, a real server, and a pool of threads at each threshold.
. "$(dirname "$0")/lib.sh"

rounds=${ROUNDS:-5}
ours=("$PERFBEE" record -q -N -g -o ours.data)
theirs=("$PERF" record -q -N -B -g -o theirs.data)
if ! "${theirs[@]}" --off-cpu -- true 2>/dev/null || ! "$PERF" evlist -i theirs.data | grep -q offcpu; then
  echo "$PERF was built without BPF, so its figures below are 0; name another in PERF"
  theirs=()
fi

# measure NAME JOB [RECORDER...]: adds what JOB prints, run by the recorder, to the file NAME.
measure() {
  local name=$1 job=$2
  shift 2
  if [[ $name = perf* && ${#theirs[@]} = 0 ]]; then
    tail -1 "${name##*.}" >>"$name"
  else
    "$job" "$@" >>"$name"
  fi
}

# added NAME: the median of how much each run of NAME.BASE exceeds the run of BASE beside it.
added() {
  paste "$1" "${1##*.}" | awk '{ print $1 - $2 }' | median
}

switch_us() {
  "$@" "$WORKLOADS/waits" pingpong 120000 </dev/null | awk 'END { print $1 / 1000 }'
}

sleep 600 &
bystander=$!
for ((round = 0; round < rounds; round++)); do
  measure switch switch_us
  measure cpu.switch switch_us "${ours[@]}" --
  measure ours.switch switch_us "${ours[@]}" --off-cpu --
  measure perf.switch switch_us "${theirs[@]}" --off-cpu --
  measure old.switch switch_us "${ours[@]}" --off-cpu --off-cpu-capture interrupt --
  measure wakers.switch switch_us "${ours[@]}" --off-cpu --wakers --
  measure untraced.switch switch_us "${ours[@]}" --off-cpu -p "$bystander" --
  measure perf-untraced.switch switch_us "${theirs[@]}" --off-cpu -p "$bystander" --
done
figure "a switch in a pipe ping-pong, alone" us "$(median <switch)" "-"
compare "added to a switch" us "$(added ours.switch)" "$(added perf.switch)" "ratio 0.50 or less"
figure "of that, CPU sampling (-g alone)" us "$(added cpu.switch)" "-"
compare "added, as on kernels before 6.16" us "$(added old.switch)" "$(added perf.switch)" "-"
compare "added, with --wakers" us "$(added wakers.switch)" "$(added perf.switch)" "-"
compare "added to an untraced switch" us "$(added untraced.switch)" "$(added perf-untraced.switch)" \
  "ratio 1.00 or less"

port=$((20000 + $$ % 10000))
redis-server --bind 127.0.0.1 --port "$port" --save '' >redis.log &
redis=$!
until grep -q 'Ready to accept' redis.log; do
  kill -0 "$redis"
  sleep 0.1
done

request_us() {
  "$@" redis-benchmark -h 127.0.0.1 -p "$port" -t get -n 80000 --csv |
    awk -F'"' 'END { print 1e6 / $4 }'
}

slowdown() {
  awk -v added="$(added "$1")" -v base="$(median <request)" 'BEGIN { print 100 * added / base }'
}

for ((round = 0; round < rounds; round++)); do
  measure request request_us
  measure cpu.request request_us "${ours[@]}" -p "$redis" --
  measure ours.request request_us "${ours[@]}" --off-cpu -p "$redis" --
  measure perf.request request_us "${theirs[@]}" --off-cpu -p "$redis" --
done
compare "redis-server's slowdown" % "$(slowdown ours.request)" "$(slowdown perf.request)" "under 2%"
figure "of that, CPU sampling (-g alone)" % "$(slowdown cpu.request)" "-"

# The CPU seconds of 200 threads that wait 50,000 times a second, and of their recorder.
pool_seconds() {
  /usr/bin/time -o time.log -f '%U %S' "$@" "$WORKLOADS/waits" pool 2000 200
  awk '{ print $1 + $2 }' time.log
}

measure pool pool_seconds "${ours[@]}" --
for threshold in 1 10 100; do
  measure "$threshold.pool" pool_seconds "${ours[@]}" --off-cpu --off-cpu-thresh "$threshold" --
  what="200 threads, threshold $threshold ms"
  figure "$what: added CPU" % "$(added "$threshold.pool" | awk '{ print $1 * 50 }')" "-"
  figure "$what: file, a second" MB "$(stat -c %s ours.data | awk '{ print $1 / 2e6 }')" "-"
done
