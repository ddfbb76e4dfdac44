//! The perf.data format: records, reader and writer.
//!
//! Nothing here trusts a length found in a file. [`limits`] states the bounds.

// Modules use only those above them.
mod error;
pub mod limits;
pub mod text;

mod bytes;

pub mod attr;
pub mod bpf_code;
pub mod btf;
pub mod record;
pub mod tracing;

mod build_id;
mod event_name;
pub mod sample;

pub mod call_chain;
mod notice;

pub mod extension;

mod encode;
pub mod features;

mod reader;
mod writer;

pub mod exact;

pub use attr::{Attr, Event};
pub use bytes::Words;
pub use encode::RecordBuf;
pub use error::{Error, Malformed};
pub use extension::Extension;
pub use features::Features;
pub use reader::{Batch, Damage, Header, ReadSummary, Reader, TimedRecord};
pub use record::{RawRecord, Record};
pub use sample::{Sample, SampleId};
pub use writer::{Seekable, Writer};

const MAGIC: &[u8; 8] = b"PERFILE2";
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
