//! The events that have the same name on every machine.

use perfdata::Attr;
use perfdata::attr::kind;

const ALIASES: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];
const HARDWARE_EVENTS: u64 = 10;
const SOFTWARE_EVENTS: u64 = 12;

/// Each list is in the order of the kernel's numbers.
const CACHES: [&[&str]; 7] = [
    &["l1-dcache", "l1-data", "l1-d", "l1d"],
    &["l1-icache", "l1-instruction", "l1-i", "l1i"],
    &["llc", "l2"],
    &["dtlb", "d-tlb", "data-tlb"],
    &["itlb", "i-tlb", "instruction-tlb"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] =
    [&["load", "loads", "read"], &["store", "stores", "write"], &["prefetch", "prefetches"]];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];

/// The type and config of a hardware, software, cache or raw event.
pub fn find(name: &str) -> Option<(u32, u64)> {
    let lower = name.to_ascii_lowercase();
    let name = ALIASES.iter().find(|alias| alias.0 == lower).map_or(&*lower, |alias| alias.1);
    let hardware = (0..HARDWARE_EVENTS).map(|config| (kind::HARDWARE, config));
    let software = (0..SOFTWARE_EVENTS).map(|config| (kind::SOFTWARE, config));
    hardware
        .chain(software)
        .find(|&(kind, config)| Attr { kind, config, ..Attr::default() }.default_name() == name)
        .or_else(|| Some((kind::CACHE, cache(name)?)))
        .or_else(|| Some((kind::RAW, raw(name)?)))
}

/// The usual name of each hardware, software and cache event, with its type and config.
pub fn all() -> impl Iterator<Item = (String, u32, u64)> {
    let hardware = (0..HARDWARE_EVENTS).map(|config| (kind::HARDWARE, config));
    let software = (0..SOFTWARE_EVENTS).map(|config| (kind::SOFTWARE, config));
    let named = hardware.chain(software).map(|(kind, config)| {
        (Attr { kind, config, ..Attr::default() }.default_name().to_string(), kind, config)
    });
    let caches = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
    let uses = ["loads", "load-misses", "stores", "store-misses", "prefetches", "prefetch-misses"];
    let caches = caches.into_iter().flat_map(move |cache| uses.map(|it| format!("{cache}-{it}")));
    named.chain(caches.filter_map(|name| find(&name).map(|(kind, config)| (name, kind, config))))
}

pub fn alias_of(name: &str) -> Option<&'static str> {
    ALIASES.iter().find(|alias| alias.1 == name).map(|alias| alias.0)
}

/// `rNNN`, in hexadecimal.
pub fn raw(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    let digits = digits.strip_prefix("0x").unwrap_or(digits);
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

fn cache(mut name: &str) -> Option<u64> {
    let cache = take_word(&mut name, &CACHES)?;
    let operation = take_word(&mut name, &OPERATIONS).unwrap_or(0);
    let result = take_word(&mut name, &RESULTS).unwrap_or(0);
    name.is_empty().then_some(cache | operation << 8 | result << 16)
}

fn take_word(text: &mut &str, choices: &[&[&str]]) -> Option<u64> {
    let (number, rest) = choices.iter().enumerate().find_map(|(number, words)| {
        let mut rests = words.iter().filter_map(|word| text.strip_prefix(word));
        let rest = rests.find_map(|rest| rest.strip_prefix('-').or(rest.is_empty().then_some("")));
        Some((number as u64, rest?))
    })?;
    *text = rest;
    Some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_the_kernels_numbers() {
        let cases = [
            ("CPU-cycles", kind::HARDWARE, 0),
            ("ref-cycles", kind::HARDWARE, 9),
            ("migrations", kind::SOFTWARE, 4),
            ("major-faults", kind::SOFTWARE, 6),
            ("branches", kind::HARDWARE, 4),
            ("branch-loads", kind::CACHE, 5),
            ("L1-dcache-prefetch-misses", kind::CACHE, 0x10200),
            ("iTLB-misses", kind::CACHE, 0x10004),
            ("r0x1A8", kind::RAW, 0x1a8),
        ];
        for (name, kind, config) in cases {
            assert_eq!(find(name), Some((kind, config)), "{name}");
        }
    }

    #[test]
    fn near_misses_are_no_events() {
        for name in ["", "r", "r+1", "rxyz", "r10000000000000000", "llcx", "llc-loads-twice"] {
            assert_eq!(find(name), None, "{name}");
        }
    }
}
