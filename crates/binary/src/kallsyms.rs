//! The lines of `/proc/kallsyms`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Line<'a> {
    /// 0 if the kernel hides it.
    pub address: u64,
    /// As `nm` has it: `T` for a global function, `t` for a local one.
    pub kind: u8,
    pub name: &'a [u8],
    /// `bpf` for the code of BPF programs and trampolines.
    pub module: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let digits = line.iter().take(17).position(|&byte| byte == b' ')?;
        let (address, [b' ', kind, b' ', rest @ ..]) = line.split_at(digits) else { return None };
        let address = u64::from_str_radix(str::from_utf8(address).ok()?, 16).ok()?;
        let rest = rest.trim_ascii_end();
        let (name, module) = match rest.strip_suffix(b"]") {
            None => (rest, None),
            Some(rest) => {
                let bracket = rest.iter().rposition(|&byte| byte == b'[')?;
                (rest[..bracket].trim_ascii_end(), Some(&rest[bracket + 1..]))
            }
        };
        Some(Self { address, kind: *kind, name, module })
    }

    /// Marks that an assembler leaves inside functions are none.
    pub fn is_function(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
            && !self.name.starts_with(b"$")
            && !self.name.starts_with(b".L")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_told_from_the_name() {
        let (address, name) = (0xffff_ffff_c000_0400, &b"veth_poll"[..]);
        let expected = Line { address, kind: b't', name, module: Some(b"veth") };
        assert_eq!(Line::parse(b"ffffffffc0000400 t veth_poll\t[veth]\n"), Some(expected));
        assert!(!Line::parse(b"c0008000 t $x").unwrap().is_function());
        assert_eq!([&b""[..], b"ffff t", b"xyz T a"].map(Line::parse), [None; 3]);
    }
}
