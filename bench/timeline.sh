#!/usr/bin/env bash
# What `record --timeline` and `--span` cost: each switch, its bytes, and PostgreSQL's queries.
. "$(dirname "$0")/lib.sh"

rounds=${ROUNDS:-5}
turns=100000
ours=("$PERFBEE" record -q -N -o ours.data)
theirs=("$PERF" sched record -q -N -B -o theirs.data)

# added NAME: the median of how much each run of NAME.BASE exceeds the run of BASE beside it.
added() {
  paste "$1" "${1##*.}" | awk '{ print $1 - $2 }' | median
}

switch_us() {
  "$@" "$WORKLOADS/waits" pingpong "$turns" </dev/null | awk 'END { print $1 / 1000 }'
}

bytes_a_switch() {
  stat -c %s "$1" | awk -v turns="$turns" '{ print $1 / turns / 2 }'
}

for ((round = 0; round < rounds; round++)); do
  switch_us >>switch
  switch_us "${theirs[@]}" -- >>perf.switch
  switch_us "${ours[@]}" --timeline -- >>plain.switch
  bytes_a_switch ours.data >>plain.bytes
  switch_us "${ours[@]}" -g --timeline -- >>ours.switch
  bytes_a_switch ours.data >>ours.bytes
  bytes_a_switch theirs.data >>perf.bytes
done
figure "a switch in a pipe ping-pong, alone" us "$(median <switch)" "-"
compare "added to a switch" us "$(added plain.switch)" "$(added perf.switch)" "ratio 1.00 or less"
compare "added, with -g" us "$(added ours.switch)" "$(added perf.switch)" "ratio 1.00 or less"
compare "written for a switch" B "$(median <plain.bytes)" "$(median <perf.bytes)" "ratio 0.50 or less"
compare "written, with -g" B "$(median <ours.bytes)" "$(median <perf.bytes)" "ratio 0.50 or less"

# Two million switches, with a span for each.
length=$(turns=1000000 switch_us "$PERFBEE" record -N -o ours.data -g --span syscall:write -- 2>told.log)
figure "switches a second, with a span for each" k "$(awk -v us="$length" 'BEGIN { print 1000 / us }')" \
  "100 or more"
figure "warnings of loss at that rate" "" "$(grep -Ec 'warning.*(missing|lost)' told.log || :)" 0

for millions in 1 10; do
  turns=$((millions * 500000)) switch_us "${ours[@]}" -g --timeline -- >/dev/null
  /usr/bin/time -o time.log -f '%e %M' "$PERFBEE" report -i ours.data --view critical-path >/dev/null 2>&1
  read -r seconds kilobytes <time.log
  figure "the path of $millions million switches" s "$seconds" "$((2 * millions)) or less"
  figure "its memory" MB "$((kilobytes / 1024))" "$((200 * millions)) or less"
done

postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -1)
as_nobody=(setpriv --reuid nobody --regid nogroup --clear-groups)
chmod 711 .
install -d -o nobody -m 700 database
"${as_nobody[@]}" "$postgres/initdb" --auth trust -U bench --no-sync -D database/data >/dev/null
"${as_nobody[@]}" "$postgres/postgres" -D database/data -k "$PWD/database" -h '' -c fsync=off 2>postgres.log &
server=$!
client=("$postgres/pgbench" -h "$PWD/database" -U bench)
until "$postgres/pg_isready" -q -h "$PWD/database"; do
  kill -0 "$server"
  sleep 0.1
done
"${client[@]}" -q -i postgres 2>/dev/null

# transaction_us SCRIPT [RECORDER...]
transaction_us() {
  local script=$1
  shift
  "$@" "${client[@]}" -n -b "$script" -c 4 -T 2 postgres | awk '$1 == "tps" { print 1e6 / $3 }'
}

slowdown() {
  paste "$1" "alone.${1##*.}" | awk '{ print 100 * ($1 / $2 - 1) }' | median
}

for script in tpcb-like select-only; do
  for ((round = 0; round < rounds; round++)); do
    attached=("${ours[@]}" -g -p "$server")
    transaction_us $script >>alone.$script
    transaction_us $script "${attached[@]}" -- >>cpu.$script
    transaction_us $script "${attached[@]}" --timeline -- >>timeline.$script
    transaction_us $script "${attached[@]}" --span "func:$postgres/postgres:PortalRun" -- >>func.$script
    transaction_us $script "${attached[@]}" --span "usdt:$postgres/postgres:query__start:query__done" -- \
      >>usdt.$script
  done
  figure "pgbench $script: a transaction" us "$(median <alone.$script)" "-"
  figure "slowdown with func:PortalRun" % "$(slowdown func.$script)" "5% or less"
  figure "slowdown with usdt:query__start" % "$(slowdown usdt.$script)" "5% or less"
  figure "of that, -g --timeline" % "$(slowdown timeline.$script)" "-"
  figure "of that, CPU sampling (-g alone)" % "$(slowdown cpu.$script)" "-"
done
