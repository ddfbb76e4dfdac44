//! The text of `/proc/kallsyms`.

use rustc_hash::FxHashMap;

use crate::files::{Bytes, leading_hex};
use crate::table::{Binding, Entry, Table};

const PAGE: u64 = 4096;
/// No function is this long, so a larger gap is a hole between regions.
const LONGEST_FUNCTION: u64 = 1 << 20;

pub struct Kallsyms {
    pub core: Table,
    pub modules: FxHashMap<Vec<u8>, Table>,
}

impl Kallsyms {
    /// `None` if it has no function with an address, as when it was read without privilege.
    pub fn parse(text: &Bytes) -> Option<Self> {
        let new_table = || {
            let mut table = Table::default();
            (table.add_strings(text.clone()), table)
        };
        let (mut core, mut modules) = (new_table(), FxHashMap::default());
        let (mut rest, total) = (&**text, text.len());
        while !rest.is_empty() {
            let line_start = total - rest.len();
            let line = take_line(&mut rest);
            let Some((start @ 1.., [b' ', kind, b' ', name @ ..])) = leading_hex(line) else {
                continue;
            };
            let binding = match kind {
                _ if name.starts_with(b"$") => continue,
                b'T' => Binding::Global,
                b't' => Binding::Local,
                b'W' | b'w' => Binding::Weak,
                _ => continue,
            };
            let (strings, table) = match name
                .strip_suffix(b"]")
                .and_then(|name| name.rsplit(|byte| *byte == b'[').next())
            {
                Some(module) => modules.entry(module).or_insert_with(new_table),
                None => &mut core,
            };
            let name = u32::try_from(line_start + line.len() - name.len()).ok()?;
            table.push(Entry { start, len: 0, name, strings: *strings, binding, typed: true });
        }
        let core = finish(core.1);
        core.lowest_address()?;
        let modules = modules.into_iter().map(|(name, (_, table))| (name.to_vec(), finish(table)));
        Some(Self { core, modules: modules.collect() })
    }
}

fn take_line<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let all = *rest;
    // This searches a word at a time, and cannot fail on a slice.
    let len = std::io::BufRead::skip_until(rest, b'\n').unwrap_or(all.len());
    all[..len].strip_suffix(b"\n").unwrap_or(&all[..len])
}

fn finish(mut table: Table) -> Table {
    table.finish(|_| u64::MAX);
    table.shorten(LONGEST_FUNCTION, |start| 2 * PAGE - start % PAGE);
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<Kallsyms> {
        Kallsyms::parse(&text.as_bytes().to_vec().into())
    }

    #[test]
    fn the_last_alias_names_a_function_and_holes_have_no_name() {
        let mut symbols = parse(
            "ffffffff81000000 T first\nffffffff81000000 t second\nffffffff81000040 T last\n\
             ffffffff83000000 t far\nffffffffc0000000 t in_module\t[veth]",
        )
        .unwrap();
        let mut name = |address| symbols.core.find(address, false).map(|it| it.name.to_string());
        assert_eq!(name(0xffff_ffff_8100_003f).as_deref(), Some("second"));
        assert_eq!(name(0xffff_ffff_8100_0040).as_deref(), Some("last"));
        assert_eq!(name(0xffff_ffff_8200_0000), None);
        assert_eq!(name(0xffff_ffff_c000_0000), None);
        let module = symbols.modules.get_mut(b"veth".as_slice()).unwrap();
        assert_eq!(&*module.find(0xffff_ffff_c000_0010, false).unwrap().name, "in_module");
    }

    #[test]
    fn hidden_addresses_are_no_symbols() {
        assert!(parse("0000000000000000 T _text\n0000000000000000 T schedule\n").is_none());
    }
}
