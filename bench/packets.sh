#!/usr/bin/env bash
# `bench` beside `bpftool prog run`, its gate on a busy machine, and a million packets.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

trials=20
debian=/usr/lib/$(uname -m)-linux-gnu/bpf

# capture FILE COUNT FLOWS: UDP packets of 128 bytes. The last is also left in `frame`.
capture() {
  /usr/bin/python3 - "$@" <<'END'
import struct, sys
def frame(flow):
    ip = struct.pack("!BBHIBBH4s4s", 0x45, 0, 114, 0, 64, 17, 0, b"\xc0\0\2\1", b"\xc0\0\2\2")
    total = sum(struct.unpack("!10H", ip))
    ip = ip[:10] + struct.pack("!H", ~(total + (total >> 16)) & 0xFFFF) + ip[12:]
    return b"\2\0\0\0\0\2\2\0\0\0\0\1\x08\0" + ip + struct.pack("!4H", flow, 53, 94, 0) + bytes(86)
frames = [frame(1024 + flow) for flow in range(int(sys.argv[3]))]
with open(sys.argv[1], "wb") as out:
    out.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1))
    for number in range(int(sys.argv[2])):
        out.write(struct.pack("<4I", 0, 0, 128, 128) + frames[number % len(frames)])
open("frame", "wb").write(frames[-1])
END
}

# beside_bpftool OBJECT PROGRAM: the medians of seven runs each, taken in turns.
beside_bpftool() {
  # shellcheck disable=SC2016 # for the inner shell
  local script='mount -t bpf bpf /sys/fs/bpf && bpftool prog loadall "$0" /sys/fs/bpf/all &&
    bpftool prog run pinned "/sys/fs/bpf/all/$1" data_in frame repeat 1000000' run
  rm -f ours theirs
  for ((run = 0; run < 7; run++)); do
    "$PERFBEE" bench "$1" --prog "$2" --pcap one.pcap --duration 200ms 2>/dev/null |
      awk '$NF == "all" { print $2 }' >>ours
    unshare --mount sh -c "$script" "$1" "$2" 2>/dev/null | grep -o '[0-9]*ns' | tr -d ns >>theirs
  done
  compare "one packet, $2" ns "$(median <ours)" "$(median <theirs)" "0.85 to 1.15" bpftool
}

capture one.pcap 1 1
beside_bpftool "$debian/xdpfilt_alw_all.o" xdpfilt_alw_all
beside_bpftool "$debian/xdpfilt_alw_udp.o" xdpfilt_alw_udp
beside_bpftool "$WORKLOADS/xdp_filter.bpf.o" inspect_payload
beside_bpftool "$WORKLOADS/tail_slots.bpf.o" slots_first

# demo_filter PORT [COMMAND...]: the demo filter's time for `frame`, if COMMAND loads it, and if
# packets to PORT have their payload inspected. Being pinned, it keeps any counters.
demo_filter() {
  # shellcheck disable=SC2016 # for the inner shell
  local script='port=$1 && shift && mount -t bpf bpf /sys/fs/bpf && to=/sys/fs/bpf &&
    "$@" bpftool prog loadall "$0" $to/all pinmaps $to &&
    bpftool map update pinned $to/checks key 0 0 0 0 value pinned $to/all/inspect_payload &&
    bpftool map update pinned $to/rules_by_destination_port key 0 $port value 0 0 0 0 &&
    bpftool prog run pinned $to/all/filter_incoming_packets data_in frame repeat 1000000'
  unshare --mount sh -c "$script" "$WORKLOADS/xdp_filter.bpf.o" "$@" | grep -o '[0-9]*ns' | tr -d ns
}

for path in 80:passed 53:inspected; do
  rm -f ours theirs
  for ((run = 0; run < 7; run++)); do
    demo_filter "${path%:*}" "$PERFBEE" record --quiet --bpf-count -- >>ours
    demo_filter "${path%:*}" >>theirs
  done
  compare "with counters, a packet that is ${path#*:}" ns "$(median <ours)" "$(median <theirs)" "at most 2" without
done

capture million.pcap 1000000 1000
/usr/bin/time -o usage -f '%e %M' "$PERFBEE" bench "$debian/xdpfilt_alw_all.o" --pcap million.pcap >/dev/null
read -r elapsed kilobytes <usage
figure "a million packets" s "$elapsed" "under 10"
figure "a million packets, memory" MB $((kilobytes / 1000)) "under 200"

# failures OLD NEW FLAG...: how often a 5% gate fails.
failures() {
  local count=0 trial status
  for ((trial = 0; trial < trials; trial++)); do
    status=0
    "$PERFBEE" bench "$@" --pcap some.pcap --fail-above 5 >/dev/null 2>gate.log || status=$?
    [[ $status = [03] ]] || { cat gate.log >&2 && exit 1; }
    count=$((count + status / 3))
  done
  echo "$count"
}

capture some.pcap 1000 100
for ((cpu = 0; cpu < $(nproc); cpu++)); do
  timeout 600 xz -9 </dev/urandom >/dev/null &
done
same=$(failures "$debian/xdpfilt_alw_all.o" "$debian/xdpfilt_alw_all.o")
figure "busy machine, unchanged: failures in $trials" "" "$same" "at most 1"
slower=$(failures "$WORKLOADS"/packet_paths{,_slower}.bpf.o --prog brief)
figure "busy machine, 15% more work" "" "$slower" "at least 18"
