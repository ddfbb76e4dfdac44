//! The one entry to native, JIT-compiled and kernel symbols.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perfdata::extension::{MachineRecord, Notice};
use perfdata::record::Mmap;
use perfdata::{Attr, Features, Sample};
use rustc_hash::FxHashMap;

use crate::elf::Elf;
use crate::table::Table;
use crate::{Error, ImageId, SearchOptions, SourceFrame, Symbol, Unwound};

pub struct Symbolizer {
    options: SearchOptions,
    paths: Vec<Vec<u8>>,
    loaded: FxHashMap<ImageId, Option<(Elf, Table)>>,
    kernel: BTreeMap<u64, Symbol>,
}

impl Symbolizer {
    pub fn new(options: SearchOptions, _features: &Features) -> Result<Self, Error> {
        Ok(Self {
            options,
            paths: vec![Vec::new()],
            loaded: Default::default(),
            kernel: BTreeMap::new(),
        })
    }

    pub fn add_machine_record(&mut self, record: &MachineRecord) {
        if let MachineRecord::KernelSymbols(symbols) = record {
            for it in symbols {
                let symbol =
                    Symbol { name: it.name.as_str().into(), start: it.address, len: it.len.into() };
                self.kernel.insert(it.address, symbol);
            }
        }
    }

    pub fn image(&mut self, mmap: &Mmap<'_>) -> ImageId {
        if mmap.in_kernel {
            return self.kernel_image();
        }
        let index = self.paths.iter().position(|path| path == mmap.path).unwrap_or_else(|| {
            self.paths.push(mmap.path.to_vec());
            self.paths.len() - 1
        });
        ImageId(index as u32)
    }

    pub fn kernel_image(&mut self) -> ImageId {
        ImageId(0)
    }

    pub fn jit_code(
        &mut self,
        _pid: u32,
        _comm: &str,
        _address: u64,
        _time: u64,
    ) -> Option<(ImageId, u64)> {
        None
    }

    fn load(&mut self, image: ImageId) -> Option<&mut (Elf, Table)> {
        let path = OsStr::from_bytes(&self.paths[image.0 as usize]);
        self.loaded
            .entry(image)
            .or_insert_with(|| {
                let (elf, mut table) = (Elf::open(path.as_ref()).ok()?, Table::default());
                elf.add_symbols(object::elf::SHT_SYMTAB, &mut table);
                elf.add_symbols(object::elf::SHT_DYNSYM, &mut table);
                table.finish(|address| elf.section_end(address));
                Some((elf, table))
            })
            .as_mut()
    }

    pub fn symbol(&mut self, image: ImageId, offset: u64) -> Option<Symbol> {
        if image.0 == 0 {
            let (_, symbol) = self.kernel.range(..=offset).next_back()?;
            return (offset - symbol.start < symbol.len).then(|| symbol.clone());
        }
        let no_demangle = self.options.no_demangle;
        let (elf, table) = self.load(image)?;
        let address = elf.address_of(offset)?;
        let symbol = table.find(address, no_demangle)?;
        Some(Symbol { start: offset.wrapping_sub(address - symbol.start), ..symbol })
    }

    pub fn source(&mut self, _image: ImageId, _offset: u64) -> Vec<SourceFrame> {
        Vec::new()
    }

    pub fn code(&mut self, image: ImageId, offset: u64, len: u64) -> Option<(u64, Vec<u8>)> {
        let (elf, _) = self.load(image)?;
        Some((elf.address_of(offset)?, elf.bytes.part(offset, len)?.to_vec()))
    }

    pub fn build_id(&mut self, _image: ImageId) -> Option<Vec<u8>> {
        None
    }

    pub fn unwind(
        &mut self,
        _sample: &Sample<'_>,
        _attr: &Attr,
        _find: &dyn Fn(u64) -> Option<(ImageId, u64)>,
        _out: &mut Vec<u64>,
    ) -> Unwound {
        Unwound::Stopped
    }

    pub fn notices(&self) -> Vec<Notice> {
        Vec::new()
    }
}
