#!/usr/bin/env bash
# What counting adds to a context switch, and how long `stat -- true` takes.
#
# A process and its child pass a byte back and forth on one CPU. The cost of a switch is the least
# of several rounds, since a neighbour can only add to it. Plain `perf stat` is the peer.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

events=task-clock,page-faults
cgroups=$(findmnt -nft cgroup2 -o TARGET)/perfbee-bench-$$

coproc SWITCHER { exec "$WORKLOADS/counts"; }
switcher=$SWITCHER_PID
sleep 1000 &
unrelated=$!

order() {
  echo "$*" >&"${SWITCHER[1]}"
}

# Sets `cost` to the nanoseconds of a switch. With a cgroup, the child runs in that.
measure() {
  local round each child costs=()
  for ((round = 0; round < 7; round++)); do
    order switch 25000
    if [ $# = 1 ]; then
      until child=$(pgrep -P "$switcher"); do
        ! read -rt 0 -u "${SWITCHER[0]}" || break
      done
      [ -z "$child" ] || echo "$child" >"$1/cgroup.procs" || child=''
    fi
    read -r -u "${SWITCHER[0]}" each
    if [ $# = 0 ] || [ -n "$child" ]; then costs+=("$each"); fi
  done
  cost=$(printf '%s\n' "${costs[@]}" | sort -g | sed -n 1p)
}

# added COUNT COMMAND...: sets `added` to what that many watchers add to a switch.
added() {
  local count=$1 watcher watchers=() base
  shift
  measure "${apart[@]}"
  base=$cost
  : >ready
  for ((watcher = 0; watcher < count; watcher++)); do
    "$@" -o /dev/null -- sh -c 'echo $$ >>ready; exec sleep 1000' 2>>errors &
    watchers+=($!)
  done
  until [ "$(wc -l <ready)" = "$count" ]; do
    kill -0 "${watchers[@]}" || { cat errors >&2 && exit 1; }
    sleep 0.05
  done
  measure "${apart[@]}"
  xargs kill <ready
  wait "${watchers[@]}" || :
  added=$(awk -v base="$base" -v cost="$cost" 'BEGIN { print cost - base }')
}

# both WHAT TARGET COUNT FLAG...
both() {
  local what=$1 target=$2 count=$3
  shift 3
  added "$count" "$PERFBEE" stat --bpf-counters -e "$events" "$@"
  ours=$added
  added "$count" "$PERF" stat -e "$events" "$@"
  compare "$what" ns "$ours" "$added" "$target"
}

order pin 0
read -r -u "${SWITCHER[0]}"
apart=()
declare -A of_others
for count in 1 8 32; do
  both "switch, $count watching other tasks" none "$count" -p "$unrelated"
  of_others[$count]=$ours
done
compare "switch, 32 watching other tasks" ns "${of_others[32]}" "${of_others[1]}" 'ratio <= 2' 'with 1'
# The child is not counted, so every switch changes who is.
for count in 1 8 32; do
  both "switch, $count watching one side" none "$count" --no-inherit -p "$switcher"
done

mkdir "$cgroups" "$cgroups"/{1..500}
# shellcheck disable=SC2046 # one argument a process id
trap 'kill $(jobs -p) 2>/dev/null || :; wait; rmdir "$cgroups"/*/ "$cgroups"; rm -rf "$scratch"' EXIT
echo "$switcher" >"$cgroups/1/cgroup.procs"
apart=("$cgroups/2")
ulimit -n "$(ulimit -Hn)"
names=$(printf "${cgroups##*/}/%s," {1..500})
both "switch between 2 of 500 cgroups" none 1 -a --for-each-cgroup "${names%,}"

milliseconds() {
  awk -v seconds="$(seconds 41 "$1" stat -- true)" 'BEGIN { print seconds * 1000 }'
}
compare "stat -- true" ms "$(milliseconds "$PERFBEE")" "$(milliseconds "$PERF")" 'ratio <= 1'
