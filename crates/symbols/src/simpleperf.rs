//! The sampled functions that Android's simpleperf stores in its recordings.

use perfdata::Features;
use rustc_hash::FxHashMap;

use crate::Symbol;
use crate::symbol_table::shown_name;

pub struct StoredSymbols(FxHashMap<Vec<u8>, Vec<(u64, u32, String)>>);

impl StoredSymbols {
    pub fn new(features: &Features) -> Self {
        let tables = features.symbol_tables.iter().filter(|table| !table.functions.is_empty());
        Self(tables.map(|table| (table.path.clone().into(), table.functions.clone())).collect())
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.0.contains_key(path)
    }

    pub fn symbol(&self, path: &[u8], offset: u64, no_demangle: bool) -> Option<Symbol> {
        let functions = self.0.get(path)?;
        let (start, len, name) =
            functions[..functions.partition_point(|it| it.0 <= offset)].last()?;
        let (start, len) = (*start, u64::from(*len));
        (offset - start < len).then(|| Symbol {
            name: shown_name(name.as_bytes(), no_demangle),
            start,
            len,
        })
    }
}

#[cfg(test)]
mod tests {
    use perfdata::features::SymbolTable;
    use perfdata::record::Mmap;

    use crate::Symbolizer;

    #[test]
    fn a_stored_name_needs_no_file() {
        let table = SymbolTable {
            path: "/system/bin/app".into(),
            functions: vec![(0x100, 0x10, "_Z3usev".into())],
        };
        let features = perfdata::Features { symbol_tables: vec![table], ..Default::default() };
        let mut symbolizer = Symbolizer::new(Default::default(), &features).unwrap();
        let image = symbolizer.image(&Mmap { path: b"/system/bin/app", ..Mmap::default() });
        assert_eq!(&*symbolizer.symbol(image, 0x10f).unwrap().name, "use()");
        assert!(symbolizer.symbol(image, 0x110).is_none());
        assert_eq!(symbolizer.notices(), []);
    }
}
