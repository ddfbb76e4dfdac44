//! Reading the clock that stamps the records.

use std::sync::OnceLock;

/// Nanoseconds on `clockid` as the kernel stamps records, which ignores our time namespace.
pub fn now(clockid: i32) -> u64 {
    static OFFSETS: OnceLock<[i64; 2]> = OnceLock::new();
    let [monotonic, boottime] = *OFFSETS.get_or_init(|| {
        let table = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        ["monotonic", "boottime"].map(|clock| offset(&table, clock).unwrap_or(0))
    });
    let offset = match clockid {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_RAW => monotonic,
        libc::CLOCK_BOOTTIME => boottime,
        _ => 0,
    };
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one timespec.
    unsafe { libc::clock_gettime(clockid, &mut time) };
    (time.tv_sec * 1_000_000_000 + time.tv_nsec - offset) as u64
}

fn offset(table: &str, clock: &str) -> Option<i64> {
    let mut fields = table.lines().find_map(|line| line.strip_prefix(clock))?.split_whitespace();
    Some(fields.next()?.parse::<i64>().ok()? * 1_000_000_000 + fields.next()?.parse::<i64>().ok()?)
}
