//! Which of the mapped files are interpreters. Each is read once.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use perfdata::extension::{InterpretedRecord, Notice, NoticeCode, NoticeSubject};
use perfdata::record::Mmap;
use perfdata::{Extension, RecordBuf, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::elf::Elf;
use super::language::Language;

/// No interpreter has less code.
const LEAST_CODE: u64 = 512 << 10;
const MOST_FILES: usize = 4096;

pub struct Binary {
    pub language: Language,
    /// Its segments of code, each with its offset in the file.
    code: Vec<(Range<u64>, u64)>,
    /// Every process that has run it had our root folder.
    pub shares_root: bool,
}

impl Binary {
    pub fn has_code_at(&self, address: u64) -> bool {
        self.code.iter().any(|(code, _)| code.contains(&address))
    }

    /// What the mapping adds to the file's addresses. A loader may map the whole file at first.
    fn bias(&self, mmap: &Mmap<'_>) -> Option<u64> {
        let (code, offset) = self.code.iter().find(|(code, offset)| {
            *offset < mmap.offset.saturating_add(mmap.len)
                && mmap.offset < offset.saturating_add(code.end - code.start)
        })?;
        Some(mmap.start.wrapping_sub(mmap.offset).wrapping_add(*offset).wrapping_sub(code.start))
    }
}

#[derive(Default)]
pub struct Binaries {
    all: Vec<Binary>,
    /// By device, inode, size and time of change: its number, or why it cannot be read.
    files: FxHashMap<[u64; 5], Option<Result<u32, String>>>,
    /// The paths that the recording has been told of, with their numbers.
    told: FxHashSet<(Vec<u8>, Option<u32>)>,
}

impl Binaries {
    pub fn get(&self, number: u32) -> Option<&Binary> {
        self.all.get(number as usize)
    }

    /// Takes an executable mapping. If that is of an interpreter, returns its number and its bias.
    pub fn mapped(
        &mut self,
        mmap: &Mmap<'_>,
        file: &File,
        out: &mut RecordBuf,
    ) -> Option<(u32, u64)> {
        let about = (mmap.len >= LEAST_CODE).then(|| file.metadata().ok())??;
        let (seconds, nanoseconds) = (about.mtime() as u64, about.mtime_nsec() as u64);
        if self.files.len() >= MOST_FILES {
            self.files.retain(|_, found| found.is_some());
        }
        let key = [about.dev(), about.ino(), about.len(), seconds, nanoseconds];
        let found =
            self.files.entry(key).or_insert_with(|| examine(file, &mut self.all)).clone()?;
        if self.told.insert((mmap.path.to_vec(), found.clone().ok())) {
            out.extension(&self.describe(&found, text::from_bytes(mmap.path).into_owned())?);
        }
        let number = found.ok()?;
        let binary = self.all.get_mut(number as usize)?;
        let root = |path: &str| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let own_root = root(&format!("/proc/{}/root", mmap.pid));
        binary.shares_root &= own_root.is_none() || own_root == root("/");
        Some((number, binary.bias(mmap)?))
    }

    fn describe(&self, found: &Result<u32, String>, path: String) -> Option<Extension> {
        Some(match found {
            Ok(number) => Extension::Interpreted(InterpretedRecord::Interpreter(
                self.get(*number)?.language.describe(&path),
            )),
            Err(why) => Extension::Notice(
                Notice::note(NoticeCode::UnknownInterpreter, format!("{path} {why}"))
                    .about(NoticeSubject::Binaries(vec![path])),
            ),
        })
    }
}

fn examine(file: &File, all: &mut Vec<Binary>) -> Option<Result<u32, String>> {
    let mut elf = Elf::open(file)?;
    Some(Language::of(&mut elf)?.map(|language| {
        all.push(Binary { language, code: elf.code(), shares_root: true });
        all.len() as u32 - 1
    }))
}
