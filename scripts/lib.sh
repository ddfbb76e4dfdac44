# shellcheck shell=bash
# What the scripts share. Sourced, not run.

set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
scripts=$root/scripts
# Downloads live outside the checkout, so that all checkouts share them.
cache=${PERFBEE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/perfbee-dev}
target_dir=${CARGO_TARGET_DIR:-$root/target}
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
