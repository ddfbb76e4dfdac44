//! Finds the units that `-gsplit-dwarf` left out of a binary: in a `.dwp` package, or a `.dwo` file.

use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, SectionId};

use super::sections::{Buffers, Reader};
use crate::elf::Elf;
use crate::files::{Watch, path_of};
use crate::search::Search;

pub struct SplitUnit {
    pub sections: gimli::Dwarf<Reader>,
    pub unit: gimli::Unit<Reader>,
    _buffers: Buffers,
}

pub struct SplitFiles {
    packages: Vec<DwarfPackage<Reader>>,
    /// Where the binary and its debug file are. A build may have been moved there as a whole.
    folders: Vec<PathBuf>,
    root: PathBuf,
    _buffers: Buffers,
}

impl SplitFiles {
    /// `files` are the paths of the binary and of its debug file.
    pub fn new(mut files: Vec<PathBuf>, watch: &Watch, search: &Search) -> Self {
        files.dedup();
        let mut buffers = Buffers::default();
        let packages = files.iter().filter_map(|file| {
            let elf = search.open(&file.with_added_extension("dwp"))?;
            watch.add(&elf.path);
            // The index has each unit's part of every section, so none may be left out.
            let empty = buffers.reader(None);
            let load = |id: SectionId| {
                gimli::Result::Ok(buffers.reader(id.dwo_name().and_then(|it| elf.contents_of(it))))
            };
            DwarfPackage::load(load, empty).ok()
        });
        Self {
            packages: packages.collect(),
            folders: files.iter().filter_map(|file| Some(file.parent()?.into())).collect(),
            root: search.rooted("/"),
            _buffers: buffers,
        }
    }

    /// The unit that `skeleton` stands for. One of another build has another id, and is refused.
    pub fn unit(&self, skeleton: gimli::UnitRef<'_, Reader>) -> Option<SplitUnit> {
        let id = skeleton.dwo_id?;
        let packed = self.packages.iter().filter_map(|it| it.find_cu(id, skeleton.dwarf).ok()?);
        let loose = self.places(skeleton).into_iter().filter_map(|it| read(&it, skeleton.dwarf));
        let packed = packed.map(|sections| (sections, Buffers::default()));
        packed.chain(loose).find_map(|(sections, buffers)| {
            let mut headers = sections.units();
            let units = std::iter::from_fn(|| headers.next().ok()?);
            let mut unit =
                units.filter_map(|it| sections.unit(it).ok()).find(|it| it.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(&skeleton);
            Some(SplitUnit { sections, unit, _buffers: buffers })
        })
    }

    fn places(&self, skeleton: gimli::UnitRef<'_, Reader>) -> Vec<PathBuf> {
        let name = skeleton.dwo_name().ok().flatten().map(|name| skeleton.attr_string(name));
        let Some(Ok(name)) = name else { return Vec::new() };
        let name = path_of(&name);
        let built = path_of(skeleton.comp_dir.as_deref().unwrap_or_default()).join(name);
        let mut places = vec![match built.strip_prefix("/") {
            Ok(inside) => self.root.join(inside),
            Err(_) => built.clone(),
        }];
        for folder in &self.folders {
            places.push(folder.join(name));
            places.extend(name.file_name().map(|name| folder.join(name)));
        }
        places.dedup();
        places
    }
}

fn read(path: &Path, parent: &gimli::Dwarf<Reader>) -> Option<(gimli::Dwarf<Reader>, Buffers)> {
    let (file, mut buffers) = (Elf::open(path).ok()?, Buffers::default());
    // A copy, since a compiler overwrites these files, and they are too many to watch.
    let mut sections = buffers.load(|id| Some(file.joined_contents_of(id.dwo_name()?).into()));
    sections.make_dwo(parent);
    Some((sections, buffers))
}
