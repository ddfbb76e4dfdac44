//! How a seekable file stores its events and features.

use std::io::{Read, Seek, SeekFrom};

use super::intake::Intake;
use crate::bytes::Cursor;
use crate::features::id;
use crate::{Attr, Error, FILE_HEADER_SIZE, Words, limits};

pub(super) struct Layout {
    pub data_offset: u64,
    /// `None` for a file that was never closed, whose records run to its end.
    pub data_end: Option<u64>,
}

/// Reads the events and the features of a seekable file.
pub(super) fn read(file: &mut (impl Read + Seek), intake: &mut Intake) -> Result<Layout, Error> {
    let file_len = file.seek(SeekFrom::End(0))?;
    let mut section = |offset: u64, size: u64| -> Result<Option<Vec<u8>>, Error> {
        if offset.checked_add(size).is_none_or(|end| end > file_len)
            || size > limits::SECTION_BYTES as u64
        {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(Some(bytes))
    };
    let damaged = |offset, what| Error::Damaged { offset, what };

    let fixed =
        section(0, FILE_HEADER_SIZE)?.ok_or(damaged(file_len, "it ends inside its header"))?;
    let word = |index| Words::new(&fixed).get(index).unwrap_or(0);
    let (entry_size, table_offset, table_size) = (word(2), word(3), word(4));
    let (data_offset, data_size) = (word(5), word(6));
    if !(80..4096).contains(&entry_size) {
        return Err(damaged(16, "its events have an impossible size"));
    }
    let mut table = section(table_offset, table_size)?;
    if table.is_none() && table_offset > data_offset {
        // The writer's second table is cut off. Its first is still in front of the records.
        table = section(data_offset.saturating_sub(table_size), table_size)?;
        intake.summary.cut_at = Some(file_len);
    }
    let table = table.ok_or(damaged(24, "its table of events lies past its end"))?;
    for entry in table.chunks_exact(entry_size as usize) {
        let (attr, place) = entry.split_at(entry.len() - 16);
        let place = Words::new(place);
        let ids = section(place.get(0).unwrap_or(0), place.get(1).unwrap_or(0))?;
        let ids = ids.ok_or(damaged(table_offset, "the ids of an event lie past its end"))?;
        let added = intake.header_mut().add_event(Attr::parse(attr), Words::new(&ids));
        added.map_err(|_| {
            damaged(table_offset, "it has more events or ids than any real recording")
        })?;
    }
    if data_offset > file_len || data_offset < FILE_HEADER_SIZE {
        return Err(damaged(40, "its records begin outside the file"));
    }

    let present: Vec<u32> =
        (0..256).filter(|&bit| fixed[72 + bit as usize / 8] >> (bit % 8) & 1 != 0).collect();
    let data_end = data_offset.saturating_add(data_size);
    // perf sets the bits when it starts, and the size when it closes.
    let directory = present.contains(&id::DIRECTORY);
    if present.is_empty() || (data_size == 0 && !directory) {
        intake.summary.unclosed = data_size == 0 || data_end < file_len;
        return Ok(Layout { data_offset, data_end: (data_end > file_len).then_some(data_end) });
    }
    for (index, feature) in present.into_iter().enumerate() {
        let place = section(data_end.saturating_add(16 * index as u64), 16)?;
        let mut place = Cursor(place.as_deref().unwrap_or_default());
        let bytes = match (place.u64(), place.u64()) {
            (Ok(offset), Ok(size)) => section(offset, size)?,
            _ => None,
        };
        match bytes {
            Some(bytes) => intake.add_feature(feature, &bytes),
            None => intake.summary.damaged_features.push(feature),
        }
    }
    intake.has_final_features = intake.summary.damaged_features.is_empty();
    Ok(Layout { data_offset, data_end: Some(data_end) })
}
