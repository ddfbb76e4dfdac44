//! Digests that tell one build from another, and that a stripped copy shares with its original.

use std::ffi::CStr;
use std::hash::Hasher;

use object::read::elf::Sym;
use object::{LittleEndian, elf, pod};
use perfdata::extension::{CodeRange, FileContent};
use twox_hash::XxHash64;

use crate::outline::Outline;
use crate::source::Source;

const CHUNK: u64 = 128 << 10;
const LONGEST_CODE: u64 = 4 << 30;
const LONGEST_SYMTAB: u64 = 256 << 20;
const LONGEST_NAME: usize = 1024;

impl Source<'_> {
    /// The digest of every byte.
    pub fn digest(self) -> Option<u64> {
        self.digest_of(&[CodeRange { len: self.len()?, ..CodeRange::default() }])
    }

    fn digest_of(self, ranges: &[CodeRange]) -> Option<u64> {
        let total = ranges.iter().try_fold(0_u64, |total, range| total.checked_add(range.len))?;
        (total <= LONGEST_CODE.min(self.len()?.saturating_mul(2))).then_some(())?;
        let (mut digest, mut buffer) = (XxHash64::default(), vec![0; CHUNK as usize]);
        for range in ranges {
            digest.write(&range.address.to_le_bytes());
            for done in (0..range.len).step_by(CHUNK as usize) {
                let chunk = &mut buffer[..CHUNK.min(range.len - done) as usize];
                self.fill(chunk, range.offset.checked_add(done)?)?;
                digest.write(chunk);
            }
        }
        Some(digest.finish())
    }
}

impl Outline {
    /// Reads the code and the symbols of the file that this is the outline of.
    pub fn content(&self, source: Source<'_>) -> Option<FileContent> {
        let (functions, names_digest) = self.functions(source).unwrap_or_default();
        let code_digest = source.digest_of(&self.code)?;
        Some(FileContent { code: self.code.clone(), code_digest, functions, names_digest })
    }

    /// Whether the file has this code, at the same offsets and addresses. A debug file, which has
    /// no code, must have its layout.
    pub fn has_content(&self, source: Source<'_>, content: &FileContent) -> bool {
        let is_loaded_alike = |range: &CodeRange| {
            self.code_segments.iter().any(|segment| {
                let into = range.offset.wrapping_sub(segment.offset);
                into <= segment.len && segment.address.wrapping_add(into) == range.address
            })
        };
        let same_code = match self.has_code {
            true => {
                (self.code == content.code || content.code.iter().all(is_loaded_alike))
                    && source.digest_of(&content.code) == Some(content.code_digest)
            }
            // One range may be the segment of a file that had no sections.
            false => content.code.len() == 1 || self.has_layout(&content.code),
        };
        // Stripping removes functions. As many under other names are another source's.
        let is_renamed =
            |(count, names)| count == content.functions && names != content.names_digest;
        same_code && (content.functions == 0 || !self.functions(source).is_some_and(is_renamed))
    }

    /// Whether this file may hold the names of `binary`: its debug file, or a copy of it that was
    /// never stripped. Two builds can have one id.
    pub fn describes(&self, source: Source<'_>, binary: (&Self, Source<'_>)) -> bool {
        let same_code = || {
            let digest = binary.1.digest_of(&binary.0.code);
            [&self.code, &binary.0.code].iter().any(|code| source.digest_of(code) == digest)
        };
        self.may_describe(binary.0) && (!self.has_code || !binary.0.has_code || same_code())
    }

    /// How many functions `.symtab` has, and a digest of them that ignores their order.
    fn functions(&self, source: Source<'_>) -> Option<(u64, u64)> {
        let [table, names] = self.symtab?.map(|place| source.part(place, LONGEST_SYMTAB));
        match self.is_64 {
            true => sum_functions::<elf::Sym64<LittleEndian>>(&table?, &names?),
            false => sum_functions::<elf::Sym32<LittleEndian>>(&table?, &names?),
        }
    }
}

fn sum_functions<S: Sym<Endian = LittleEndian>>(table: &[u8], names: &[u8]) -> Option<(u64, u64)> {
    let symbols = pod::slice_from_all_bytes::<S>(table).ok()?.iter();
    let functions =
        symbols.filter(|it| it.st_type() == elf::STT_FUNC && !it.is_undefined(LittleEndian));
    Some(functions.fold((0, 0), |(count, sum): (u64, u64), function| {
        let name = names.get(function.st_name(LittleEndian) as usize..).unwrap_or_default();
        let name = &name[..name.len().min(LONGEST_NAME)];
        let name = CStr::from_bytes_until_nul(name).map_or(name, CStr::to_bytes);
        let address = function.st_value(LittleEndian).into();
        (count + 1, sum.wrapping_add(XxHash64::oneshot(address, name)))
    }))
}
