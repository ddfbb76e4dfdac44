//! Source lines and inlined functions from DWARF.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfPackage, EndianReader, LittleEndian, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::SourceFrame;
use crate::elf::Elf;
use crate::files::{Bytes, Watch, path_of};
use crate::search::Search;
use crate::table::shown_name;

type Reader = EndianReader<LittleEndian, Bytes>;

const DEEPEST_INLINING: usize = 256;

pub struct Dwarf {
    context: Context<Reader>,
    /// The `.dwp` file of a binary built with `-gsplit-dwarf`.
    package: Option<DwarfPackage<Reader>>,
    functions: FxHashMap<Vec<u8>, Arc<str>>,
    files: FxHashSet<Arc<str>>,
}

fn section(elf: &Elf, id: SectionId, name: Option<&str>) -> Reader {
    // Where variables live is of no use here, and takes long to decompress.
    let name = name.filter(|_| !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists));
    Reader::new(name.and_then(|name| elf.contents_of(name)).unwrap_or_default(), LittleEndian)
}

fn sections(elf: &Elf) -> gimli::Dwarf<Reader> {
    let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, Infallible>(section(elf, id, Some(id.name()))));
    dwarf
}

impl Dwarf {
    /// `binary` is where the program was when it ran.
    pub fn load(elf: &Elf, binary: &Path, watch: &mut Watch, search: &mut Search) -> Option<Self> {
        let mut dwarf = sections(elf);
        if let Some(shared) = search.supplement(elf) {
            watch.add(&shared.path);
            dwarf.set_sup(sections(&shared));
        }
        let package =
            Elf::open(&search.rooted(binary).with_added_extension("dwp")).ok().and_then(|elf| {
                watch.add(&elf.path);
                let load = |id: SectionId| Ok::<_, gimli::Error>(section(&elf, id, id.dwo_name()));
                DwarfPackage::load(load, Reader::new(Bytes::default(), LittleEndian)).ok()
            });
        let context = Context::from_dwarf(dwarf).ok()?;
        Some(Self {
            context,
            package,
            functions: FxHashMap::default(),
            files: FxHashSet::default(),
        })
    }

    /// Inlined functions first.
    pub fn frames(&mut self, address: u64, search: &Search) -> Vec<SourceFrame> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(Ok(found)) => break found,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    lookup = continuation
                        .resume(split_unit(self.package.as_ref(), &load, search).map(Arc::new));
                }
            }
        };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next()
            && frames.len() < DEEPEST_INLINING
        {
            let function = frame.function.map(|function| {
                let name = self.functions.entry(function.name.to_vec());
                name.or_insert_with_key(|raw| shown_name(raw, search.options.no_demangle)).clone()
            });
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let file = file.map(|file| {
                let shared = self.files.get(file).cloned().unwrap_or_else(|| file.into());
                self.files.insert(shared.clone());
                shared
            });
            frames.push(SourceFrame { function, file, line, text: None });
        }
        frames
    }
}

/// addr2line refuses a unit whose id is not the one asked for.
fn split_unit(
    package: Option<&DwarfPackage<Reader>>,
    load: &SplitDwarfLoad<Reader>,
    search: &Search,
) -> Option<gimli::Dwarf<Reader>> {
    if let Some(Ok(Some(unit))) = package.map(|package| package.find_cu(load.dwo_id, &load.parent))
    {
        return Some(unit);
    }
    let path: PathBuf =
        [&load.comp_dir, &load.path].into_iter().flatten().map(|part| path_of(part)).collect();
    let file = Elf::open(&search.rooted(path)).ok()?;
    // A compiler overwrites these files, and they are too many to watch.
    let Ok(mut unit) = gimli::Dwarf::load(|id| {
        let copy = section(&file, id, id.dwo_name()).to_vec();
        Ok::<_, Infallible>(Reader::new(copy.into(), LittleEndian))
    });
    unit.make_dwo(&load.parent);
    Some(unit)
}
