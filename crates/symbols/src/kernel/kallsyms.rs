//! The text of `/proc/kallsyms`.

use std::io::{self, BufRead, BufReader, Read};

use binary::kallsyms::Line;
use rustc_hash::FxHashMap;

use crate::files::Bytes;
use crate::symbol_table::{Binding, Entry, StringsId, SymbolTable};

const LONGEST_TEXT: u64 = 256 << 20;
const LONGEST_LINE: u64 = 4096;
const PAGE: u64 = 4096;
/// No function is this long, so a larger gap is a hole between regions.
const LONGEST_FUNCTION: u64 = 1 << 20;

pub struct Kallsyms {
    pub core: SymbolTable,
    pub modules: FxHashMap<Vec<u8>, SymbolTable>,
}

impl Kallsyms {
    pub fn read(input: impl Read) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(64 << 10, input.take(LONGEST_TEXT));
        let (mut core, mut modules) =
            (SymbolTable::default(), FxHashMap::<_, SymbolTable>::default());
        let (mut line, mut names) = (Vec::new(), Vec::new());
        while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            let function = Line::parse(&line).filter(|it| it.address != 0 && it.is_function());
            if let Some(Line { address: start, kind, name, module }) = function {
                let binding = match kind {
                    b'T' => Binding::Global,
                    b't' => Binding::Local,
                    _ => Binding::Weak,
                };
                let table = match module {
                    Some(module) => modules.entry(module.to_vec()).or_default(),
                    None => &mut core,
                };
                // `name` follows `__pfx_name`, and can share its bytes.
                if !names.strip_suffix(&[0]).is_some_and(|names| names.ends_with(name)) {
                    names.extend_from_slice(name);
                    names.push(0);
                }
                let name = (names.len() - name.len() - 1) as u32;
                table.push(Entry {
                    start,
                    len: 0,
                    name,
                    strings: StringsId::default(),
                    binding,
                    typed: true,
                });
            }
            line.clear();
        }
        let names = Bytes::from(names);
        for table in modules.values_mut().chain([&mut core]) {
            table.add_strings(names.clone());
            table.finish(|_| u64::MAX);
            table.shorten(LONGEST_FUNCTION, |start| 2 * PAGE - start % PAGE);
        }
        match core.lowest_address() {
            Some(_) => Ok(Self { core, modules }),
            None => Err(io::Error::other(
                "it has no addresses of functions; copy /proc/kallsyms as root",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Kallsyms> {
        Kallsyms::read(text.as_bytes()).ok()
    }

    #[test]
    fn the_last_alias_names_a_function_and_holes_have_no_name() {
        let symbols = parse(
            "ffffffff81000000 T first\nffffffff81000000 t second\nffffffff81000040 T last\n\
             ffffffff83000000 t far\nffffffffc0000000 t in_module\t[veth]",
        )
        .unwrap();
        let name = |address| symbols.core.find(address, false).map(|it| it.name.to_string());
        assert_eq!(name(0xffff_ffff_8100_003f).as_deref(), Some("second"));
        assert_eq!(name(0xffff_ffff_8100_0040).as_deref(), Some("last"));
        assert_eq!(name(0xffff_ffff_8200_0000), None);
        assert_eq!(name(0xffff_ffff_c000_0000), None);
        let module = symbols.modules.get(b"veth".as_slice()).unwrap();
        assert_eq!(&*module.find(0xffff_ffff_c000_0010, false).unwrap().name, "in_module");
    }

    #[test]
    fn hidden_addresses_are_no_symbols() {
        assert!(parse("0000000000000000 T _text\n0000000000000000 T schedule\n").is_none());
    }
}
