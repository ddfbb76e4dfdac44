//! The BPF code that `/proc/kallsyms` lists: the only list of trampolines and dispatchers, and the
//! only list of programs for someone without CAP_SYS_ADMIN.

use std::fs::File;
use std::io::{BufRead, BufReader};

pub struct Listed {
    pub address: u64,
    /// A guess, since the file has no sizes: a page, or the room before the next symbol.
    pub len: u32,
    pub name: Vec<u8>,
}

const PAGE: u64 = 4096;

/// In the order of their addresses. `None` if the addresses are hidden.
pub fn bpf_symbols() -> Option<Vec<Listed>> {
    let mut file = BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms").ok()?);
    let (mut line, mut found, mut shown) = (Vec::new(), Vec::new(), false);
    while file.read_until(b'\n', &mut line).ok()? > 0 {
        shown = shown || line.starts_with(b"ff");
        if let Some(symbol) = line.strip_suffix(b"\t[bpf]\n").and_then(parse) {
            found.push(symbol);
        }
        line.clear();
    }
    found.sort_by_key(|symbol| symbol.address);
    let mut next = u64::MAX;
    for symbol in found.iter_mut().rev() {
        symbol.len = (next - symbol.address).min(PAGE) as u32;
        next = symbol.address;
    }
    shown.then_some(found)
}

fn parse(line: &[u8]) -> Option<Listed> {
    let mut words = line.splitn(3, |&byte| byte == b' ');
    let address = u64::from_str_radix(std::str::from_utf8(words.next()?).ok()?, 16).ok()?;
    Some(Listed { address, len: 0, name: words.nth(1)?.to_vec() })
}
