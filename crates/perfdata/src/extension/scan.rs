//! Finding extensions among records that are not written yet.

use super::{Assembler, Carried, Extension, Notice};
use crate::record::{RawRecord, kind};

/// How MessagePack begins the variant.
const NOTICE: &[u8] = b"\x81\xa6Notice";
/// Where a piece begins in the body of its carrier.
const PIECE_OFFSET: usize = 64;

pub enum Item<'a> {
    Record(RawRecord<'a>),
    Extension(Box<Extension>),
}

/// Goes through whole records, with the pieces of each extension joined.
pub fn items(records: &[u8]) -> impl Iterator<Item = Item<'_>> {
    join(RawRecord::all(records))
}

fn join<'a>(records: impl Iterator<Item = RawRecord<'a>>) -> impl Iterator<Item = Item<'a>> {
    let mut assembler = Assembler::default();
    records.filter_map(move |raw| match raw.kind {
        kind::BPF_EVENT => match assembler.add(raw.body) {
            Carried::Foreign => Some(Item::Record(raw)),
            Carried::Whole(extension) => Some(Item::Extension(extension)),
            Carried::Piece | Carried::Unreadable => None,
        },
        _ => Some(Item::Record(raw)),
    })
}

impl Notice {
    /// The notices among whole records. Other extensions, which may be large, are not decoded.
    pub fn all_in(records: &[u8]) -> Vec<Self> {
        let carriers = RawRecord::all(records).filter(|raw| {
            let piece = raw.body.get(PIECE_OFFSET..).unwrap_or_default();
            raw.kind == kind::BPF_EVENT && piece.starts_with(NOTICE)
        });
        let notice = |item| match item {
            Item::Extension(whole) => match *whole {
                Extension::Notice(notice) => Some(notice),
                _ => None,
            },
            Item::Record(_) => None,
        };
        join(carriers).filter_map(notice).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notices_are_found_among_other_extensions() {
        let (notice, mut records) =
            (Notice::warning(super::super::NoticeCode::Throttled, "text"), Vec::new());
        Extension::End.encode(&mut records);
        Extension::Notice(notice.clone()).encode(&mut records);
        assert_eq!(Notice::all_in(&records), [notice]);
    }
}
