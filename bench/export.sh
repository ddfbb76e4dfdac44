#!/usr/bin/env bash
# Exporting a million samples that perf recorded. The peers are used if they are on PATH:
# inferno-collapse-perf (cargo install inferno), samply and chromium.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

has() {
  command -v "$1" >/dev/null || { echo "$1 is not on PATH, so it is left out" && false; }
}

collapse() {
  "$PERF" script --no-inline | inferno-collapse-perf >theirs.folded
}

# From the start of navigation to the first frame, as the page itself logs it.
seconds_to_open() {
  local flags=(--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --enable-logging=stderr
    '--host-resolver-rules=MAP * ~NOTFOUND' '--window-size=1400,1000' "--user-data-dir=$PWD/chromium")
  [ "$(id -u)" != 0 ] || flags+=(--no-sandbox)
  : >chromium.log
  timeout 30 chromium "${flags[@]}" "file://$PWD/perf.html" >/dev/null 2>>chromium.log &
  while kill -0 $! 2>/dev/null && ! grep -q 'opened in' chromium.log; do sleep 0.1; done
  kill $! 2>/dev/null || :
  wait $! || :
  grep -o 'opened in [0-9]*' chromium.log | awk '{ print $3 / 1000 }'
}

build_calls
"$PERF" record -q -e cpu-clock -m 16M -g -c 20000 -- sh -c './calls 10.5 & ./calls 10.5; wait'
echo "$("$PERFBEE" report --stats 2>/dev/null | awk '$1 == "SAMPLE" { print $3; exit }') samples," \
  "$(du -m perf.data | cut -f1) MB"

if has inferno-collapse-perf; then
  compare "export --format folded" s "$(seconds 3 "$PERFBEE" export -o ours.folded)" \
    "$(seconds 1 collapse)" 0.1 "perf script | inferno"
  "$PERFBEE" script --no-inline 2>/dev/null | inferno-collapse-perf >through-script.folded
  # The loader's first call ends its function, so perf names what follows: see docs/from-perf.md.
  figure "  stacks that differ, from perfbee script" "" \
    "$(comm -23 <(grep -v _dl_start_user theirs.folded | sort) <(sort through-script.folded) | wc -l)" \
    "none of $(wc -l <theirs.folded)"
fi
if has samply; then
  compare "export --format firefox" s "$(seconds 3 "$PERFBEE" export -o ours.json.gz)" \
    "$(seconds 1 samply import --save-only -o theirs.json.gz perf.data)" 0.33 "samply import"
fi
figure "export --format pprof" s "$(seconds 1 "$PERFBEE" export --format pprof)" -
figure "export --format html" s "$(seconds 1 "$PERFBEE" export --format html)" -
figure "  the page's size" MB "$(wc -c <perf.html | awk '{ print $1 / 1e6 }')" 10
if has chromium; then
  opened=$(for _ in 1 2 3; do seconds_to_open; done | median)
  figure "  time to open it" s "$opened" 2
fi
