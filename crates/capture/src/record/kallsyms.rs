//! The running kernel's table of functions.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use perfdata::extension::KernelSymbol;

/// Nothing marks where a module's last function ends. Memory past this may be a BPF program's.
const LONGEST_LAST_FUNCTION: u64 = 4096;
/// The page of code that calls XDP programs. It outlives them, so no record need announce it.
pub const DISPATCHER: &str = "bpf_dispatcher_xdp";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Module {
    pub name: String,
    pub memory: Range<u64>,
}

pub fn modules() -> Vec<Module> {
    let table = fs::read_to_string("/proc/modules").unwrap_or_default();
    let module = |line: &str| {
        let fields: Vec<&str> = line.split(' ').collect();
        let start = u64::from_str_radix(fields.get(5)?.strip_prefix("0x")?, 16).ok()?;
        let end = start.checked_add(fields.get(1)?.parse().ok()?)?;
        Some(Module { name: fields[0].to_owned(), memory: start..end })
    };
    table.lines().filter_map(module).collect()
}

/// Reads no further than the first function.
pub fn shows_addresses() -> bool {
    let Ok(listing) = fs::File::open("/proc/kallsyms") else { return false };
    let mut lines = BufReader::new(listing).lines().map_while(Result::ok);
    lines.find(|line| line.contains(" T ")).is_some_and(|line| !line.starts_with("00000000"))
}

#[derive(Clone)]
struct Function {
    address: u64,
    len: u32,
    /// Where the name is in [`Table::names`].
    name: Range<u32>,
    module: Option<u16>,
}

#[derive(Default)]
pub struct Table {
    /// By address.
    functions: Vec<Function>,
    names: Vec<u8>,
    pub modules: Vec<Module>,
    /// The kernel's own code. Empty if addresses are hidden from us.
    pub text: Range<u64>,
    /// The symbol at the start of `text`, by which perf finds how far the kernel was moved.
    pub anchor: &'static str,
    /// Where [`DISPATCHER`] is, once the kernel has made it.
    pub dispatcher: Option<u64>,
}

impl Table {
    pub fn load() -> Self {
        let modules = modules();
        Self::parse(&fs::read("/proc/kallsyms").unwrap_or_default(), modules)
    }

    fn parse(listing: &[u8], modules: Vec<Module>) -> Self {
        let mut table = Self { modules, ..Self::default() };
        // Whatever else starts in module memory ends the function before it.
        let mut others = Vec::new();
        // Symbols are ASCII, and `lines` finds their ends faster than a loop over bytes.
        for line in String::from_utf8_lossy(listing).lines() {
            let (Some(address), Some(rest)) = (line.get(..16), line.get(19..)) else { continue };
            let is_code = matches!(line.as_bytes()[17], b't' | b'T' | b'w' | b'W');
            let in_module = rest.ends_with(']');
            if !is_code && !in_module && rest != "_etext" {
                continue;
            }
            let Ok(address @ 1..) = u64::from_str_radix(address, 16) else { continue };
            let (name, module) = match in_module.then(|| rest.split_once("\t[")).flatten() {
                None => (rest, None),
                Some((name, owner)) => {
                    let owner = owner.trim_end_matches(']');
                    let index = table.modules.iter().position(|module| module.name == owner);
                    let Some(index) = index.filter(|_| is_code) else {
                        if name == DISPATCHER {
                            table.dispatcher = Some(address);
                        }
                        others.push(address);
                        continue;
                    };
                    (name, Some(index as u16))
                }
            };
            table.add(address, name, module);
        }
        others.sort_unstable();
        table.set_lengths(&others);
        table
    }

    fn add(&mut self, address: u64, name: &str, module: Option<u16>) {
        match (name, module) {
            ("_text", None) => (self.text.start, self.anchor) = (address, "_text"),
            ("_stext", None) if self.anchor.is_empty() => {
                (self.text.start, self.anchor) = (address, "_stext")
            }
            ("_etext", None) => return self.text.end = address,
            // Marks that an assembler leaves inside functions.
            _ if name.starts_with('$') || name.starts_with(".L") => return,
            _ => {}
        }
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name.as_bytes());
        let name = start..self.names.len() as u32;
        self.functions.push(Function { address, len: 0, name, module });
    }

    fn set_lengths(&mut self, others: &[u64]) {
        // The kernel's start-up code lies outside `text`, and its memory has been reused.
        self.functions.retain(|f| f.module.is_some() || self.text.contains(&f.address));
        self.functions.sort_by_key(|function| function.address);
        // Of several names for one address perf shows the last. Those of the boot code are no help.
        self.functions.dedup_by(|later, kept| {
            let same = later.address == kept.address;
            if same && !self.names[later.name.start as usize..].starts_with(b"__pi_") {
                *kept = later.clone();
            }
            same
        });
        for index in 0..self.functions.len() {
            let Function { address, module, .. } = self.functions[index];
            let next = self.functions.get(index + 1);
            let mut end = next.map_or(u64::MAX, |next| next.address);
            if let Some(owner) = module {
                let after = others.partition_point(|&other| other <= address);
                end = end.min(others.get(after).copied().unwrap_or(u64::MAX));
                let memory = &self.modules[usize::from(owner)].memory;
                if next.is_none_or(|next| next.module != module) || !memory.contains(&end) {
                    end = end.min(address.saturating_add(LONGEST_LAST_FUNCTION));
                }
            } else {
                end = end.min(self.text.end);
            }
            self.functions[index].len = (end - address).min(u32::MAX.into()) as u32;
        }
    }

    /// The index of the function that holds `address`.
    pub fn find(&self, address: u64) -> Option<usize> {
        let index = self.functions.partition_point(|f| f.address <= address).checked_sub(1)?;
        let function = &self.functions[index];
        (address - function.address < function.len.into()).then_some(index)
    }

    pub fn address(&self, index: usize) -> u64 {
        self.functions[index].address
    }

    pub fn symbol(&self, index: usize) -> KernelSymbol {
        let Function { address, len, name, module } = self.functions[index].clone();
        let name = &self.names[name.start as usize..name.end as usize];
        KernelSymbol {
            address,
            len,
            name: String::from_utf8_lossy(name).into_owned(),
            module: module.map(|module| self.modules[usize::from(module)].name.clone()),
        }
    }

    /// Each module that has code, and where that is. Its data may lie elsewhere.
    pub fn module_code(&self) -> Vec<(&Module, Range<u64>)> {
        let runs = self.functions.chunk_by(|a, b| a.module == b.module);
        let code = runs.filter_map(|run| {
            let (first, last) = (run.first()?, run.last()?);
            let module = &self.modules[usize::from(first.module?)];
            Some((module, first.address..last.address + u64::from(last.len)))
        });
        code.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_end_where_other_code_may_begin() {
        let listing = b"ffffffff81000000 T _text\n\
            ffffffff81000100 T memcpy\n\
            ffffffff81000100 T __pi_memcpy\n\
            ffffffff81000200 T _etext\n\
            ffffffff82000000 T start_kernel\n\
            ffffffffc0000000 t veth_xmit\t[veth]\n\
            ffffffffc0000400 t veth_poll\t[veth]\n\
            ffffffffc0000800 t bpf_prog_0123_filter\t[bpf]\n";
        let memory = 0xffffffffc0000000..0xffffffffc0009000;
        let table = Table::parse(listing, vec![Module { name: "veth".into(), memory }]);
        let name = |address| table.find(address).map(|index| table.symbol(index).name);
        assert_eq!(name(0xffffffff810001ff).as_deref(), Some("memcpy"));
        assert_eq!(name(0xffffffffc00007ff).as_deref(), Some("veth_poll"));
        for unnamed in [0xffffffff81000200, 0xffffffff82000000, 0xffffffffc0000800] {
            assert_eq!(name(unnamed), None);
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let table = Table::parse(b"0000000000000000 T _text\n0000000000000000 T a\n", Vec::new());
        assert!(table.text.is_empty() && table.find(0).is_none());
    }
}
