//! The table of build ids. Its entries are also records, in a pipe.

use serde::{Deserialize, Serialize};

use crate::Malformed;
use crate::bytes::{Cursor, Put, until_nul};
use crate::record::{misc, put_record};

const ROOM: usize = 20;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildId {
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    /// Old files do not store the length, so a shorter id may end in zeros up to 20 bytes.
    #[serde(with = "serde_bytes")]
    pub id: Vec<u8>,
    pub in_kernel: bool,
}

impl BuildId {
    pub(crate) fn parse(flags: u16, body: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor(body);
        let (_machine, id, [len, ..]) = (input.u32()?, input.array::<ROOM>()?, input.array::<4>()?);
        let len = if flags & misc::BUILD_ID_SIZE != 0 { usize::from(len).min(ROOM) } else { ROOM };
        let in_kernel = matches!(flags & misc::MODE_MASK, misc::KERNEL | misc::GUEST_KERNEL);
        Ok(Self { path: until_nul(input.0).to_vec(), id: id[..len].to_vec(), in_kernel })
    }

    pub(crate) fn encode(&self, kind: u32, out: &mut Vec<u8>) {
        const HOST: u32 = u32::MAX;
        let mode = if self.in_kernel { misc::KERNEL } else { misc::USER };
        put_record(out, kind, mode | misc::BUILD_ID_SIZE, |out| {
            let (start, len) = (out.len(), self.id.len().min(ROOM));
            out.put_u32(HOST);
            out.extend_from_slice(&self.id[..len]);
            out.resize(start + 4 + ROOM, 0);
            out.put_u32(len as u32);
            out.extend_from_slice(&self.path);
            out.resize(start + (out.len() - start + 1).next_multiple_of(8), 0);
        });
    }
}

pub(crate) fn parse_table(bytes: &[u8]) -> Result<Vec<BuildId>, Malformed> {
    let (mut input, mut table) = (Cursor(bytes), Vec::new());
    while !input.0.is_empty() {
        let (_kind, flags, size) = (input.u32()?, input.u16()?, input.u16()?);
        let body = input.take(u64::from(size).checked_sub(8).ok_or(Malformed)?)?;
        table.push(BuildId::parse(flags, body)?);
    }
    Ok(table)
}
