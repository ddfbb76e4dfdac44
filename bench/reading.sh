#!/usr/bin/env bash
# Reading three recordings that perf makes, with no output, beside perf and an earlier perfbee.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

build_calls
printf '#include <regex>\nbool f(const char *s) { return std::regex_match(s, std::regex("a+")); }\n' >regex.cc

record() { "$PERF" record -q -e cpu-clock -m 1M -o "$@" >/dev/null; }
record million.data -g -c 20000 -- sh -c './calls 10 & ./calls 10; wait'
record tenth.data -g -c 20000 -- sh -c './calls 1 & ./calls 1; wait'
record compiler.data -g -c 20000 -- sh -c 'g++ -O2 -c regex.cc & g++ -O3 -g -S regex.cc; wait'
record dwarf.data --call-graph dwarf -c 100000 -- ./calls 3.6

peak_mb() {
  /usr/bin/time -f %M -o peak "$@" >/dev/null 2>&1
  awk '{ print $1 / 1024 }' peak
}

# job WHAT TARGET BASELINE-TARGET ARGUMENT...: perf is left out if its target is `none`.
job() {
  local what=$1 target=$2 baseline_target=$3 ours
  shift 3
  ours=$(seconds 5 "$PERFBEE" "$@")
  compare "$what" s "$ours" "$(seconds 5 "$BASELINE_PERFBEE" "$@")" "$baseline_target" "$BASELINE"
  compare "  on all cores" s "$ours" "$(seconds 5 taskset -c "$one_cpu" "$PERFBEE" "$@")" - "one core"
  [ "$target" != none ] || return 0
  compare "  beside perf" s "$ours" "$(seconds 1 "$PERF" "$@")" "$target"
  compare "  peak memory" MB "$(peak_mb "$PERFBEE" "$@")" "$(peak_mb "$PERF" "$@")" "0.5"
}

one_cpu=$(awk -F '[\t,-]' '$1 == "Cpus_allowed_list:" { print $2 }' /proc/self/status)
for name in million compiler dwarf; do
  samples=$("$PERFBEE" report --stats -i "$name.data" 2>/dev/null | awk '$1 == "SAMPLE" { print $3; exit }')
  echo "$name: $samples samples, $(du -m "$name.data" | cut -f1) MB"
  plain=(--no-inline -i "$name.data")
  if [ "$name" = million ]; then
    job "report --stdio" none 0.5 report --stdio -i "$name.data"
    job "report --no-children -g none" 0.125 - report --stdio --no-children -g none "${plain[@]}"
    job "report --children -g none" 0.025 - report --stdio --children -g none "${plain[@]}"
    job script 0.1 - script "${plain[@]}"
  elif [ "$name" = compiler ]; then
    job "report --no-children -g none" 0.125 - report --stdio --no-children -g none "${plain[@]}"
    job "report --children -g none" 0.1 - report --stdio --children -g none "${plain[@]}"
    job script 0.2 - script "${plain[@]}"
  else
    job script 0.25 - script "${plain[@]}"
  fi
done

children=("$PERFBEE" report --stdio --no-inline --children -g none -i)
compare "ten times the samples" s "$(seconds 5 "${children[@]}" million.data)" \
  "$(seconds 5 "${children[@]}" tenth.data)" 10 tenth
compare "  peak memory" MB "$(peak_mb "${children[@]}" million.data)" \
  "$(peak_mb "${children[@]}" tenth.data)" "about 1" tenth

if command -v samply >/dev/null; then
  import=(samply import --save-only -o samply.json million.data)
  compare "report --children -g none" s "$(seconds 5 "${children[@]}" million.data)" \
    "$(seconds 1 "${import[@]}")" - "samply import"
  compare "  peak memory" MB "$(peak_mb "${children[@]}" million.data)" "$(peak_mb "${import[@]}")" - "samply import"
else
  echo "samply is not on PATH, so it is not compared"
fi
