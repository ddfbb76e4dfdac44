//! Why a recording cannot be read.

/// A fault that leaves nothing to read. Lesser ones are in [`crate::ReadSummary`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty; the recording may have failed to start")]
    Empty,
    #[error("it is not a perf.data file; make one with `perfbee record`")]
    NotPerfData,
    #[error("it is {what}; unpack it first, with `{command}`")]
    Packed { what: &'static str, command: &'static str },
    #[error("it was recorded on a big-endian machine, which perfbee cannot read; use perf")]
    BigEndian,
    #[error(
        "it has perf's first format, from before Linux 3.3, which perfbee cannot read; use perf"
    )]
    FirstFormat,
    #[error("it is a seekable perf.data file, which cannot come through a pipe; name it with -i")]
    FileThroughPipe,
    #[error("it is damaged at offset {offset}: {what}")]
    Damaged { offset: u64, what: &'static str },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// A record or section is shorter than its own fields say.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its fields do not fit its size")]
pub struct Malformed;
