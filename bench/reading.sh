#!/usr/bin/env bash
# Reading three recordings that perf makes, with the same flags as perf and no output.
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

# job WHAT TARGET ARGUMENT...
job() {
  local what=$1 target=$2
  shift 2
  compare "$what" s "$(seconds 5 "$PERFBEE" "$@")" "$(seconds 1 "$PERF" "$@")" "$target"
  compare "  peak memory" MB "$(peak_mb "$PERFBEE" "$@")" "$(peak_mb "$PERF" "$@")" "0.5"
}

for name in million compiler dwarf; do
  samples=$("$PERFBEE" report --stats -i "$name.data" 2>/dev/null | awk '$1 == "SAMPLE" { print $3; exit }')
  echo "$name: $samples samples, $(du -m "$name.data" | cut -f1) MB"
  if [ "$name" != dwarf ]; then
    job "report --no-children -g none" 0.2 report --stdio --no-inline --no-children -g none -i "$name.data"
    job "report --children -g none" 0.1 report --stdio --no-inline --children -g none -i "$name.data"
    job script 0.2 script --no-inline -i "$name.data"
  else
    job script 0.25 script --no-inline -i "$name.data"
  fi
done

children=("$PERFBEE" report --stdio --no-inline --children -g none -i)
compare "ten times the samples" s "$(seconds 5 "${children[@]}" million.data)" \
  "$(seconds 5 "${children[@]}" tenth.data)" 11 tenth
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
