#!/usr/bin/env bash
# `record -g` on Debian's own programs, which have no frame pointers: how whole and how right the
# stacks are, and what they cost beside `perf record --call-graph dwarf`.
. "$(dirname "$0")/serve-lib.sh"

postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -1)
as_nobody=(setpriv --reuid nobody --regid nogroup --clear-groups)
chmod 755 .
seq 1500000 | shuf >numbers
mkdir -m 777 database
"${as_nobody[@]}" "$postgres/initdb" --auth reject --no-sync -D database/data >/dev/null
cat >program.cc <<'END'
#include <regex>
int main(int, char **words) { return std::regex_match(words[1], std::regex(words[2])); }
END

# Each is a script that works for a second or two.
echo 'exec xz -1 -T1 -c numbers >/dev/null' >xz.sh
echo 'exec sort --parallel=1 numbers -o /dev/null' >sort.sh
echo 'exec g++ -O1 -c program.cc -o /dev/null' >g++.sh
cat >perl.sh <<'END'
exec perl -ne '$seen{$1}++ if /(\d{3})$/; $text = join ",", sort split //' numbers
END
cat >postgres.sh <<END
echo 'select count(*) from (select md5(n::text) from generate_series(1, 700000) n order by 1) t' |
  ${as_nobody[*]} $postgres/postgres --single -D database/data postgres >/dev/null 2>&1
END
cat >redis.sh <<'END'
redis-server --port 0 --unixsocket redis.socket --save '' >/dev/null &
until redis-cli -s redis.socket ping >/dev/null 2>&1; do sleep 0.05; done
redis-benchmark -s redis.socket -q -n 200000 -P 16 -r 100000 -t set,zadd,lpush,hset >/dev/null
redis-cli -s redis.socket shutdown
wait
END

# One line for each sample: its thread, its time, and its user frames as OFFSET@BINARY.
user_frames() {
  "$PERF" script -i "$1" --ns --no-inline --max-stack 4096 -F tid,time,ip,dso 2>/dev/null |
    awk -v RS= -F '\n' '{
      split($1, head, " ")
      line = head[1] " " substr(head[2], 1, length(head[2]) - 1)
      for (i = 2; i <= NF; i++) {
        split($i, frame, " ")
        if (length(frame[1]) < 16) line = line " " frame[1] "@" frame[2]
      }
      print line
    }'
}

# Prints how many stacks were compared with perf's, and how many differ. perf samples the timer's
# tracepoint, so both see the same interrupt, and unwinds its largest copy. Where that ends, as
# within sort's large frames, the comparison ends too.
against_dwarf() {
  "$PERF" record -q -k monotonic -m 64M -e timer:hrtimer_expire_entry --call-graph dwarf,65528 \
    -o theirs.data -- "$PERFBEE" record -q -g -e cpu-clock -F 199 -o ours.data -- sh "$1.sh"
  { user_frames ours.data | sed 's/^/ours /' && user_frames theirs.data | sed 's/^/theirs /'; } |
    sort -k2,2n -k3,3n | perl -ane '
      @theirs = @F, next if $F[0] eq "theirs";
      next if $F[1] != $theirs[1] || $F[2] - $theirs[2] > 0.001 || @F < 4 || $F[3] ne $theirs[3];
      $compared++;
      for $i (4 .. $#theirs) {
        ($at, $in, $their_at, $their_in) = map { split /@/ } $F[$i], $theirs[$i];
        # perf shows the byte before a return address that it has unwound itself.
        next if $in eq $their_in && abs(hex($at) - hex($their_at)) <= 1;
        print STDERR "@F\n@theirs\n" unless $differ++;
        last;
      }
      END { printf "%d %d\n", $compared, $differ }'
}

# profile TOOL FLAG...: from the start of `$program` to a finished report.
profile() {
  "$1" record -q -e cpu-clock -F 999 "${@:2}" -o job.data -- sh "$program.sh"
  "$1" report -i job.data --stdio --no-inline
}

# recorder_cpu TOOL FLAG...: its own seconds for one run of `$program`, which is no child of its.
recorder_cpu() {
  rm -f go job.data
  mkfifo go
  sh -c "read -r _ <go; . ./$program.sh" &
  local workload=$!
  /usr/bin/time -o time.log -f '%U %S' \
    "$1" record -q -e cpu-clock -F 999 "${@:2}" -o job.data -p $workload &
  local recorder=$!
  sleep 0.5
  echo >go
  wait $workload $recorder
  awk '{ print $1 + $2 }' time.log
}

for program in ${PROGRAMS:-xz perl sort postgres redis g++}; do
  "$PERFBEE" record -q -g -e cpu-clock -F 999 -o ours.data -- sh "$program.sh"
  read -r samples whole < <("$PERFBEE" script -i ours.data --no-inline -F tid,ip,sym 2>/dev/null |
    awk -v RS= '!/\[incomplete\]/ { whole++ } END { print NR, 100 * whole / NR }')
  figure "$program: whole, of $samples stacks" % "$whole" "98%"
  figure "$program: file size for each" B $(($(stat -c %s ours.data) / samples)) "500 B"
  read -r compared differ < <(against_dwarf "$program")
  figure "$program: unlike perf's DWARF, of $compared" "" "$differ" 0
  compare "$program: recorder's CPU" s "$(recorder_cpu "$PERFBEE" -g)" \
    "$(recorder_cpu "$PERF" --call-graph dwarf)" "ratio under 1"
  compare "$program: start to finished report" s "$(seconds 3 profile "$PERFBEE" -g)" \
    "$(seconds 3 profile "$PERF" --call-graph dwarf)" "ratio under 1"
done

# The kernel's part is the time that a spinning program loses to short interruptions.
cat >gaps.c <<'END'
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
static long now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1000000000 + t.tv_nsec;
}
int main(int count, char **arguments) {
  char frame[atol(arguments[1])];
  long start = now(), last = start, lost = 0;
  memset(frame, 1, sizeof frame);
  asm volatile("" : : "r"(frame) : "memory");
  for (long next; last < start + 1000000000; last = next)
    if ((next = now()) - last > 500 && next - last < 200000) lost += next - last;
  printf("%f\n", lost / 1e6);
}
END
gcc -O2 gaps.c -o gaps
lost_ms() { for _ in 1 2 3; do "$@"; done | median; }
for bytes in 2000 100000; do
  idle=$(lost_ms ./gaps $bytes)
  ours=$(lost_ms "$PERFBEE" record -q -e cpu-clock -F 999 -g -o job.data -- ./gaps $bytes)
  theirs=$(lost_ms "$PERF" record -q -e cpu-clock -F 999 --call-graph dwarf -o job.data -- ./gaps $bytes)
  read -r ours theirs < <(awk -v idle="$idle" '{ print $1 - idle, $2 - idle }' <<<"$ours $theirs")
  compare "kernel, each second: stack of $bytes bytes" ms "$ours" "$theirs" none
done

compare "record -g -- true" s "$(seconds 7 "$PERFBEE" record -g -o ours.data -- true)" \
  "$(seconds 3 "$PERF" record -g -o theirs.data -- true)" "ratio 0.10 or less"

for program in g++ perl; do inside busy sh -c "while :; do sh $program.sh; done" & done
# shellcheck disable=SC2119 # no flags
start_server
get '/debug/pprof/profile?seconds=5' >first.pprof
used() { get /metrics | awk '/^(process|perfbee_own_bpf)_cpu_seconds_total/ { sum += $2 } END { print sum }'; }
before=$(used)
for _ in 1 2; do get '/debug/pprof/profile?seconds=10' >next.pprof; done
figure "serve, one profile after another: CPU" % \
  "$(awk -v before="$before" -v after="$(used)" 'BEGIN { print (after - before) * 100 / 20 }')" "1% of a core"
figure "serve: peak memory" MB "$(megabytes VmHWM)" "150 MB"
