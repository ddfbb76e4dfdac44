//! perfbee's own data, in records that perf skips.
//!
//! An extension is MessagePack with named fields, so a later release may add fields and variants.
//! Never rename or remove one: recordings must keep opening. It has no place in the order of
//! records. A reader hands it over as soon as it is read, so it must be written no later than one
//! round after the first record that needs it.

mod bpf;
mod carrier;
mod interpreted;
mod jit;
mod machine;
mod scan;
mod timeline;
mod waits;

pub use bpf::*;
pub(crate) use carrier::{Assembler, Carried};
pub use interpreted::*;
pub use jit::*;
pub use machine::*;
pub use scan::{Item, items};
use serde::{Deserialize, Serialize};
pub use timeline::*;
pub use waits::*;

pub use crate::notice::{Notice, NoticeCode, NoticeSubject};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Extension {
    Machine(MachineRecord),
    Bpf(BpfRecord),
    Waits(WaitRecord),
    Timeline(TimelineRecord),
    Interpreted(InterpretedRecord),
    Notice(Notice),
    /// The header features known at the start, for a file that is never closed. The writer adds
    /// this and the reader consumes it.
    Features(Vec<(u32, serde_bytes::ByteBuf)>),
    /// More sample ids of the event with this index. The writer adds this and the reader consumes it.
    Ids {
        event: u32,
        ids: Vec<u64>,
    },
    /// The recording was closed. The writer adds this and the reader consumes it.
    End,
}
