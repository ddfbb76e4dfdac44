//! Finding extensions among records that are not written yet.

use super::{Assembler, Carried, Extension, Notice};
use crate::record::{RawRecord, kind};

/// How MessagePack begins the variant.
const NOTICE: &[u8] = b"\x81\xa6Notice";
/// Where a piece begins in the body of its carrier.
const PIECE_OFFSET: usize = 64;

impl Notice {
    /// The notices among whole records. Other extensions, which may be large, are not decoded.
    pub fn all_in(records: &[u8]) -> Vec<Self> {
        let carriers = RawRecord::all(records).filter(|raw| {
            let piece = raw.body.get(PIECE_OFFSET..).unwrap_or_default();
            raw.kind == kind::BPF_EVENT && piece.starts_with(NOTICE)
        });
        let notice = |raw: RawRecord<'_>| match Assembler::default().add(raw.body) {
            Carried::Whole(whole) => match *whole {
                Extension::Notice(notice) => Some(notice),
                _ => None,
            },
            _ => None,
        };
        carriers.filter_map(notice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_found_among_other_extensions() {
        let (notice, mut records) = (Notice::warning("code", "text"), Vec::new());
        Extension::End.encode(&mut records);
        Extension::Notice(notice.clone()).encode(&mut records);
        assert_eq!(Notice::all_in(&records), [notice]);
    }
}
