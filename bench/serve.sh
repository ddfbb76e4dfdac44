#!/usr/bin/env bash
# What `perfbee serve` costs with all its metrics on, while a BPF program and a C program are busy.
. "$(dirname "$0")/serve-lib.sh"

inside filter "$WORKLOADS/xdp_demo" 200000 >/dev/null &
inside service "$WORKLOADS/spin" 200000 &
start_server -b 'filter_*'

# cost WHAT TARGET COMMAND...: the share of a core while the command runs, for the process and for
# its BPF programs.
cost() {
  local names=(process_cpu_seconds_total perfbee_own_bpf_cpu_seconds_total) start=$EPOCHREALTIME
  get /metrics >before
  "${@:3}"
  get /metrics >after
  share() {
    awk -v name="$1" -v seconds="$2" '$1 == name { used = $2 - used } END { print 100 * used / seconds }' before after
  }
  local seconds
  seconds=$(awk -v start="$start" -v end="$EPOCHREALTIME" 'BEGIN { print end - start }')
  figure "$1: process" % "$(share "${names[0]}" "$seconds")" "$2"
  figure "$1: its BPF programs" % "$(share "${names[1]}" "$seconds")" none
}

first_profile() { get '/debug/pprof/profile?seconds=5' >first.pprof; }

# Asks as a scraper does: one profile after another, and the metrics with each.
scrape() {
  for _ in 1 2; do
    get "/debug/pprof/$1?seconds=10" >"$1.pprof"
    get /metrics >/dev/null
  done
}

cost "metrics only" none sleep 10
cost "first profile, 5 s" none first_profile
cost "profiles at 99 Hz" "under 1% of a core" scrape profile
figure "peak memory, profiles at 99 Hz" MB "$(megabytes VmHWM)" "under 100 MB"
cost "wall-clock profiles" none scrape wall
figure "peak memory, wall-clock profiles" MB "$(megabytes VmHWM)" "under 100 MB"
