//! CPU lists. A CPU's index in a list is not its number.

use std::{fs, io};

/// Above any kernel's `NR_CPUS`, so that a mistyped range cannot fill the memory.
const LIMIT: u32 = 1 << 16;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("`{0}` is not a list of CPUs such as 0,2-3")]
pub struct BadList(String);

/// The CPUs that can run tasks now, in order.
pub fn online() -> io::Result<Vec<u32>> {
    read("/sys/devices/system/cpu/online")
}

/// The CPUs that may ever come online. Per-CPU BPF maps have one value for each.
pub fn possible() -> io::Result<Vec<u32>> {
    read("/sys/devices/system/cpu/possible")
}

/// One more than the highest number that a CPU may ever have.
pub(crate) fn number_limit() -> io::Result<u32> {
    Ok(possible()?.last().map_or(1, |last| last + 1))
}

/// The CPUs that are plugged in, online or not.
pub(crate) fn present() -> io::Result<Vec<u32>> {
    read("/sys/devices/system/cpu/present")
}

fn read(path: &str) -> io::Result<Vec<u32>> {
    let text = fs::read_to_string(path)
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read {path}: {error}")))?;
    parse(&text).map_err(io::Error::other)
}

/// Reads a list such as `0,2-3`. The result is sorted, without repeats, and never empty.
pub fn parse(list: &str) -> Result<Vec<u32>, BadList> {
    let bad = || BadList(list.trim().to_owned());
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < LIMIT).ok_or_else(bad);
    let mut cpus = std::collections::BTreeSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (number(first)?, number(last)?);
        if first > last {
            return Err(bad());
        }
        cpus.extend(first..=last);
    }
    Ok(cpus.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_merged() {
        assert_eq!(parse("7,0-2,1\n"), Ok(vec![0, 1, 2, 7]));
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in ["", "a", "3-1", "1,", "-1", "0-4000000000"] {
            assert!(parse(list).is_err(), "{list}");
        }
    }
}
