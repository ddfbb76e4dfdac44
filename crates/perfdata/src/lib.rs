//! The perf.data format: records, reader and writer.
//!
//! Nothing here trusts a length found in a file. [`limits`] states the bounds.

pub mod attr;
pub mod btf;
mod bytes;
pub mod call_chain;
mod encode;
mod error;
mod event_name;
pub mod extension;
pub mod features;
pub mod limits;
mod notice;
mod reader;
pub mod record;
pub mod sample;
pub mod text;
pub mod tracing;
mod writer;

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
