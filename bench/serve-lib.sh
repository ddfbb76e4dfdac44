# shellcheck shell=bash
# What the benchmarks of `perfbee serve` share. It watches a cgroup of their own, by the same
# CPU-wide means as the whole machine.
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

cgroup=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)/perfbee-bench-$$
mkdir "$cgroup"

clean_up() {
  # shellcheck disable=SC2046 # one argument a process id
  kill $(jobs -p) $(find "$cgroup" -name cgroup.procs -exec cat {} +) 2>/dev/null || :
  wait
  until find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null; do sleep 0.2; done
  rm -rf "$scratch"
}
trap clean_up EXIT

# inside NAME COMMAND...: runs a command in the child cgroup NAME.
inside() (
  mkdir -p "$cgroup/$1"
  echo $BASHPID >"$cgroup/$1/cgroup.procs"
  "${@:2}"
)

# Starts the server with these flags, and sets `server` and `url`.
start_server() {
  "$PERFBEE" serve --listen 127.0.0.1:0 -G "$cgroup" "$@" 2>serve.log &
  server=$!
  until url=$(grep -so 'http://.*' serve.log); do
    kill -0 $server 2>/dev/null || { cat serve.log >&2 && exit 1; }
    sleep 0.1
  done
}

get() { curl --silent --show-error --fail --noproxy '*' "$url$1"; }

# The value of a metric that has no labels.
metric() { get /metrics | awk -v name="$1" '$1 == name { print $2 }'; }

# megabytes NAME [PID]: a line of a process's status, such as VmRSS. The default is the server.
megabytes() { awk -v name="$1:" '$1 == name { print $2 * 1024 / 1e6 }' "/proc/${2:-$server}/status"; }
