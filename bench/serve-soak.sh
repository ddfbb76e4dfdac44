#!/usr/bin/env bash
# Whether the memory and the descriptors of `perfbee serve` stay flat for MINUTES (default: 30),
# while programs, processes, binaries and cgroups come and go and overlapping profiles are taken.
# `perfbee top` watches the same, and refreshes ten times as often as by default.
. "$(dirname "$0")/serve-lib.sh"

minutes=${MINUTES:-30}
start_server -b 'one_line_*'

# Each second: a new cgroup, a new binary, a dozen processes and three BPF programs.
churn() {
  local turn
  for ((turn = 0; ; turn++)); do
    cp "$WORKLOADS/spin" "spin-$turn"
    inside "job-$turn" "./spin-$turn" 15
    inside "job-$turn" sh -c 'for i in 1 2 3 4 5 6 7 8 9 10; do /bin/true; done'
    inside "job-$turn" "$WORKLOADS/bpf_brief" 2 5000 >/dev/null
    inside "job-$turn" sh -c "sleep 1 | '$WORKLOADS/bpf_run' -e one_line 5" >/dev/null
    rmdir "$cgroup/job-$turn"
    ((turn < 30)) || rm "spin-$((turn - 30))"
  done
}

# scraper PATH PAUSE: ends, and so fails the soak, at the first error.
scraper() {
  while get "$1" >/dev/null; do sleep "$2"; done
}

churn &
helpers=($!)
scraper '/debug/pprof/profile?seconds=10' 0 &
helpers+=($!)
scraper '/debug/pprof/wall?seconds=14' 1 &
helpers+=($!)
"$PERFBEE" top --stdio -d 0.2 --tabs functions,programs,waits,processes -G "$cgroup" >/dev/null 2>top.log &
top=$!
helpers+=("$top")

# The most of each minute. Memory rises with a capture's age, and falls when it is replaced.
echo "minute  resident MB  heap MB  descriptors  series  top's MB"
for ((minute = 1; minute <= minutes; minute++)); do
  for _ in 1 2 3 4 5 6; do
    sleep 10
    get /metrics >metrics
    echo "$(megabytes VmRSS) $(megabytes RssAnon) $(metric process_open_fds) $(grep -vc '^#' metrics)" \
      "$(megabytes VmRSS $top)"
  done | awk -v minute=$minute '
    { for (i = 1; i <= 5; i++) if ($i > most[i]) most[i] = $i }
    END { printf "%6d %12.1f %8.1f %12d %7d %9.1f\n", minute, most[1], most[2], most[3], most[4], most[5] }' |
    tee -a minutes
  for helper in "${helpers[@]}"; do kill -0 "$helper"; done
done

# third N COLUMN: the median of a column over the Nth third of the time. The first is for warming up.
third() {
  awk -v n="$1" -v column="$2" -v all="$minutes" '$1 * 3 > (n - 1) * all && $1 * 3 <= n * all { print $column }' minutes | median
}
figure "resident memory, second third" MB "$(third 2 2)" none
figure "resident memory, last third" MB "$(third 3 2)" "as before"
figure "heap, second third" MB "$(third 2 3)" none
figure "heap, last third" MB "$(third 3 3)" "as before"
figure "peak resident memory" MB "$(megabytes VmHWM)" none
figure "descriptors, second third" "" "$(third 2 4)" none
figure "descriptors, last third" "" "$(third 3 4)" "as before"
figure "top's resident memory, second third" MB "$(third 2 6)" none
figure "top's resident memory, last third" MB "$(third 3 6)" "as before"
grep -E '^(perfbee_(profiles_total|captures_started|capture_lost|warnings|bpf_(unloaded|missed))|process_cpu)' metrics
cat serve.log
