//! The running kernel's table of functions.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use binary::kallsyms::Line;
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

fn lines(listing: &str) -> impl Iterator<Item = Line<'_>> {
    listing.lines().filter_map(|line| Line::parse(line.as_bytes())).filter(|it| it.address != 0)
}

/// Empty if it cannot be read.
fn listing() -> String {
    String::from_utf8_lossy(&fs::read("/proc/kallsyms").unwrap_or_default()).into_owned()
}

/// Reads no further than the first function.
pub fn shows_addresses() -> bool {
    let Ok(listing) = fs::File::open("/proc/kallsyms") else { return false };
    let mut lines = BufReader::new(listing).split(b'\n').map_while(Result::ok);
    let address =
        |line: Vec<u8>| Line::parse(&line).filter(|it| it.kind == b'T').map(|it| it.address);
    lines.find_map(address).is_some_and(|address| address != 0)
}

pub struct Listed {
    pub address: u64,
    /// A guess, since the file has no sizes: a page, or the room before the next symbol.
    pub len: u32,
    pub name: Vec<u8>,
}

/// The only list of BPF trampolines and dispatchers, and without CAP_SYS_ADMIN of programs too. It
/// is in the order of their addresses, and `None` if those are hidden.
pub fn bpf_symbols() -> Option<Vec<Listed>> {
    let listing = listing();
    lines(&listing).next()?;
    let mut found: Vec<_> = lines(&listing).filter(|it| it.module == Some(b"bpf")).collect();
    found.sort_by_key(|line| line.address);
    let ends = found.iter().skip(1).map(|next| next.address).chain([u64::MAX]);
    let listed = found.iter().zip(ends).map(|(&Line { address, name, .. }, end)| Listed {
        address,
        len: (end - address).min(LONGEST_LAST_FUNCTION) as u32,
        name: name.to_vec(),
    });
    Some(listed.collect())
}

#[derive(Clone)]
struct Function {
    address: u64,
    len: u32,
    /// Where the name is in [`Kallsyms::names`].
    name: Range<u32>,
    module: Option<u16>,
}

#[derive(Default)]
pub struct Kallsyms {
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

impl Kallsyms {
    pub fn load() -> Self {
        let modules = modules();
        Self::parse(&listing(), modules)
    }

    fn parse(listing: &str, modules: Vec<Module>) -> Self {
        let mut table = Self { modules, ..Self::default() };
        // Whatever else starts in module memory ends the function before it.
        let mut others = Vec::new();
        for line in lines(listing) {
            let Line { address, name, .. } = line;
            let index = |owner| table.modules.iter().position(|it| it.name.as_bytes() == owner);
            match (line.module.map(index), line.is_function()) {
                (None, _) if name == b"_etext" => table.text.end = address,
                (None, true) => table.add(address, name, None),
                (None, false) => {}
                (Some(Some(index)), true) => table.add(address, name, Some(index as u16)),
                (Some(Some(_)), false) if matches!(line.kind, b't' | b'T') => {}
                (Some(_), _) => {
                    if name == DISPATCHER.as_bytes() {
                        table.dispatcher = Some(address);
                    }
                    others.push(address);
                }
            }
        }
        others.sort_unstable();
        table.set_lengths(&others);
        table
    }

    fn add(&mut self, address: u64, name: &[u8], module: Option<u16>) {
        match (name, module) {
            (b"_text", None) => (self.text.start, self.anchor) = (address, "_text"),
            (b"_stext", None) if self.anchor.is_empty() => {
                (self.text.start, self.anchor) = (address, "_stext")
            }
            _ => {}
        }
        let start = self.names.len() as u32;
        self.names.extend_from_slice(name);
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
        let listing = "ffffffff81000000 T _text\n\
            ffffffff81000100 T memcpy\n\
            ffffffff81000100 T __pi_memcpy\n\
            ffffffff81000200 T _etext\n\
            ffffffff82000000 T start_kernel\n\
            ffffffffc0000000 t veth_xmit\t[veth]\n\
            ffffffffc0000400 t veth_poll\t[veth]\n\
            ffffffffc0000800 t bpf_prog_0123_filter\t[bpf]\n";
        let memory = 0xffffffffc0000000..0xffffffffc0009000;
        let table = Kallsyms::parse(listing, vec![Module { name: "veth".into(), memory }]);
        let name = |address| table.find(address).map(|index| table.symbol(index).name);
        assert_eq!(name(0xffffffff810001ff).as_deref(), Some("memcpy"));
        assert_eq!(name(0xffffffffc00007ff).as_deref(), Some("veth_poll"));
        for unnamed in [0xffffffff81000200, 0xffffffff82000000, 0xffffffffc0000800] {
            assert_eq!(name(unnamed), None);
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        let table = Kallsyms::parse("0000000000000000 T _text\n0000000000000000 T a\n", Vec::new());
        assert!(table.text.is_empty() && table.find(0).is_none());
    }
}
