# shellcheck shell=bash
# What the scripts share. Sourced, not run.

set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scripts=$root/scripts
# Downloads live outside the checkout, so that all checkouts share them.
cache=${PERFBEE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/perfbee-dev}
target_dir=${CARGO_TARGET_DIR:-$root/target}
# Servers that tests start are unpacked here, since installing them would start them.
PATH=$PATH:$cache/servers/usr/bin:$cache/speedscope/bin:$cache/samply/bin:$cache/py-spy/bin
export PERFBEE_PYTHONS=$cache/pythons
readonly root scripts cache target_dir
export root scripts cache target_dir

say() { printf '%s\n' "$*" >&2; }

die() {
  say "${0##*/}: $*"
  exit 1
}

# Prints the comment at the top of the running script, and exits.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
  exit 2
}

# Runs a download up to three times.
retry() {
  "$@" || { sleep 2 && "$@"; } || { sleep 10 && "$@"; }
}

# Holds the lock $1 until this shell or subshell ends.
lock() {
  mkdir -p "$(dirname "$1")"
  exec {held}>"$1"
  flock "$held"
}

# Debian's name for this machine's architecture.
host_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "only x86-64 and arm64 are supported" ;;
  esac
}

# The GNU name of the architecture that Debian calls $1.
gnu_arch() {
  if [ "$1" = arm64 ]; then echo aarch64; else echo x86_64; fi
}

# The architecture of the guest $1.
guest_arch() {
  if [ "${1%%+*}" = arm64 ]; then echo arm64; else echo amd64; fi
}

# Prints the words that run a command as root, if any are needed, and says why ($1).
sudo_for() {
  [ "$(id -u)" != 0 ] || return 0
  command -v sudo >/dev/null || die "root is needed $1, and sudo is not installed"
  say "Using sudo $1."
  echo sudo
}

# Prints the workloads' folder, given cargo's JSON messages on standard input.
workloads_folder() {
  sed -n 's/.*"out_dir":"\([^"]*\/perfbee-workloads-[0-9a-f]*\/out\)".*/\1/p'
}

# Builds the release binary and the workloads, and exports PERFBEE and WORKLOADS.
build_release() {
  WORKLOADS=$(cd "$root" && cargo build --release --locked --workspace \
    --message-format json-render-diagnostics | workloads_folder)
  export WORKLOADS PERFBEE=$target_dir/release/perfbee
}

# host_tests PLACE ARGUMENT...: runs `cargo test` with its programs as root, and checks the skips
# against those that PLACE allows.
host_tests() {
  local place=$1 skips=$target_dir/skips-$1 runner sudo
  shift
  sudo=$(sudo_for "to run the tests, which load BPF programs")
  runner=CARGO_TARGET_$(uname -m)_UNKNOWN_LINUX_GNU_RUNNER
  mkdir -p "$target_dir"
  rm -f "$skips"
  # The tests measure shares of CPU time, so only two run at once.
  (cd "$root" && env PERFBEE_SKIP_LOG="$skips" RUST_TEST_THREADS="${RUST_TEST_THREADS:-2}" \
    ${sudo:+"${runner^^}=sudo --preserve-env $scripts/with-path"} PERFBEE_PATH="$PATH" \
    cargo test --locked --workspace --profile "${PROFILE:-checked}" --no-fail-fast "$@") &&
    "$scripts/check-skips" "$place" "$skips"
}
