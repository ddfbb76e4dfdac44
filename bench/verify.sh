#!/usr/bin/env bash
# What `verify` adds to the kernel's time for a log of a million instructions, and its memory.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

# Every verifier walks all of straight code, and with no instruction twice it is perfbee's worst case.
awk 'BEGIN {
  print "__attribute__((section(\"xdp\"))) int straight(void *context) {"
  for (line = 0; line < 990; line++) print "  asm volatile(\".rept 1000\\n r5 = 0\\n .endr\" ::: \"r5\");"
  print "  return 2;\n}"
}' >straight.c
clang=$(compgen -c clang | grep -Ex 'clang(-[0-9]+)?' | sort -V | tail -n 1)
"${CLANG:-$clang}" -target bpf -O2 -g -c straight.c

# measure WHAT OBJECT PROGRAM
measure() {
  local verify=(sh -c '"$@" || [ $? = 3 ]' sh "$PERFBEE" verify -o v.data --prog "$3" "$2")
  if ! "${verify[@]}" --json 2>/dev/null | grep -E '"walked":(9[0-9]{5}|1[0-9]{6}),"walked_in_log' >/dev/null; then
    echo "$1: this kernel's verifier does not walk it"
    return
  fi
  compare "$1" s "$(seconds 3 "${verify[@]}")" "$(seconds 3 "$WORKLOADS/bpf_log" "$2" "$3")" 1.2 kernel
  /usr/bin/time -q -f %M -o peak "${verify[@]}" &>/dev/null
  figure "its peak memory, with the log's buffer" MB "$(($(<peak) / 1024))" "64, and the buffer"
}
measure "990,000 instructions in a row" straight.o straight
measure "a loop past the limit" "$WORKLOADS/rejected.bpf.o" too_large
