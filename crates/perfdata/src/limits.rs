//! What a reader accepts. Each is far above real use; past it, a file is refused or cut short.

/// Events in one recording.
pub const EVENTS: usize = 1 << 16;
/// Sample ids of all events together: one for each event, CPU and thread.
pub const SAMPLE_IDS: usize = 1 << 23;
/// Bytes in one header feature, or in one of perfbee's own records.
pub const SECTION_BYTES: usize = 256 << 20;
/// Bytes of one BTF object. The kernel loads 16 MB at most.
pub const BTF_BYTES: usize = 64 << 20;
/// Bytes of one name or line of source in BTF. A longer one is cut.
pub const BTF_STRING_BYTES: usize = 4096;
/// Bytes that one compressed record of at most 64 KB may grow to.
pub const DECOMPRESSED_BYTES: usize = 128 << 20;
/// Bytes of records held back for sorting, in a file that does not mark its rounds.
pub const SORT_WINDOW_BYTES: usize = 256 << 20;
/// Frames in one stack: as many as a record of 64 KB can hold.
pub const STACK_DEPTH: usize = 8192;
