//! A record that owns its bytes.

use perfdata::RawRecord;

pub struct OwnedRecord {
    pub kind: u32,
    pub misc: u16,
    pub body: Box<[u8]>,
    /// Its place among all records that were settled.
    pub order: u64,
}

impl OwnedRecord {
    pub fn raw(&self) -> RawRecord<'_> {
        RawRecord { kind: self.kind, misc: self.misc, body: &self.body }
    }
}
