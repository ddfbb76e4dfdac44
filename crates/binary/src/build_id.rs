//! The GNU build id: a linker's word for a build, which nothing makes unique.

use object::LittleEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BuildId(Vec<u8>);

impl BuildId {
    /// As much of a build id as perf.data has room for.
    pub const LONGEST_RECORDED: usize = 20;

    /// Old recordings pad a short id with zeros.
    pub fn recorded(id: &[u8]) -> Option<Self> {
        let padded = |len: &usize| {
            id.len() == Self::LONGEST_RECORDED && id[*len..].iter().all(|byte| *byte == 0)
        };
        let id = &id[..[8, 16].into_iter().find(padded).unwrap_or(id.len())];
        (id.len() >= 2 && id.iter().any(|byte| *byte != 0)).then(|| Self(id.to_vec()))
    }

    /// The reverse of [`BuildId::hex`].
    pub fn from_hex(text: &str) -> Option<Self> {
        let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        let id = Self((0..text.len()).step_by(2).map(byte).collect::<Option<_>>()?);
        (id.0.len() >= 2 && id.hex() == text).then_some(id)
    }

    /// Searches a note section or segment, or the kernel's notes in sysfs.
    pub fn in_notes(notes: &[u8]) -> Option<Self> {
        let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, notes).ok()?;
        let note = notes.map_while(Result::ok).find(|note| {
            note.name() == ELF_NOTE_GNU && note.n_type(LittleEndian) == NT_GNU_BUILD_ID
        })?;
        (2..=64).contains(&note.desc().len()).then(|| Self(note.desc().to_vec()))
    }

    /// Whether this is a file's `whole` id, or what a recording keeps of it.
    pub fn is(&self, whole: &[u8]) -> bool {
        let kept = &whole[..whole.len().min(Self::LONGEST_RECORDED)];
        self.0 == whole || Self::recorded(kept).as_ref() == Some(self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.clone()
    }

    pub fn hex(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// `.build-id/ab/cdef`, as in perf's cache and in /usr/lib/debug.
    pub fn link(&self) -> String {
        let hex = self.hex();
        format!(".build-id/{}/{}", &hex[..2], &hex[2..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(name: &[u8], kind: u32, text: &[u8]) -> Vec<u8> {
        let mut note = [name.len() as u32, text.len() as u32, kind].map(u32::to_le_bytes).concat();
        for part in [name, text] {
            note.extend(part);
            note.resize(note.len().next_multiple_of(4), 0);
        }
        note
    }

    #[test]
    fn the_id_is_found_among_other_notes() {
        let notes = [note(b"Xen\0", 3, b"other"), note(b"GNU\0", 3, &[0xab, 0xcd, 1])].concat();
        assert_eq!(BuildId::in_notes(&notes).unwrap().link(), ".build-id/ab/cd01");
        assert_eq!(BuildId::in_notes(&notes[..notes.len() - 2]), None);
    }
}
