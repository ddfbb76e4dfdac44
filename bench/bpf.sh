#!/usr/bin/env bash
# What capturing BPF programs costs, and how many brief ones each mode misses.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

for mode in user auto exact; do
  "$PERFBEE" record -q -F 20000 --bpf-capture "$mode" -- "$WORKLOADS/bpf_brief" 500 100 >/dev/null
  share=$("$PERFBEE" script --json 2>/dev/null | awk '/"prog":"one_line_/ {
    all++; bare += /"line":null/ } END { print 100 * bare / all }')
  target=none
  [ "$mode" != exact ] || target=0
  figure "100 us programs, $mode: samples with no line" % "$share" "$target"
done

# call_ns FLAG...: what a system call takes under a recorder.
call_ns() {
  for _ in 1 2 3 4 5; do
    "$PERFBEE" record -q -F 99 "$@" -- "$PERF" bench syscall basic --loop 2000000 |
      awk '/usecs\/op/ { print $1 * 1000 }'
  done | median
}
compare "a system call under --bpf-capture exact" ns "$(call_ns --bpf-capture exact)" \
  "$(call_ns --bpf-capture user)" none user

coproc { exec "$WORKLOADS/bpf_run" -l -f 1000 one_line 0; }
read -r _ <&"${COPROC[0]}"
compare "record -- true, 1,000 programs loaded" s "$(seconds 5 "$PERFBEE" record -o ours.data -- true)" \
  "$(seconds 5 "$PERF" record -o theirs.data -- true)" none
