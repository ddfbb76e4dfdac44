//! Times packet programs on a capture, through `BPF_PROG_TEST_RUN`.
//!
//! The kernel can repeat a run, but then the program sees the packet and the maps as it left them.
//! So each packet is one system call, in the capture's order, and each pass starts from the same
//! maps. What the call adds to the kernel's figure is measured beside it, and taken off.

mod link_layer;
mod pcap;

mod hook;
mod packets;

mod context;
mod dispatcher;
mod empty;
mod map;
mod uses;

mod dump;
mod json;
mod ring;
mod undo;

mod instance;
mod overhead;
mod tally;

mod first_pass;
mod profile;
mod rounds;
mod setup;

pub use dump::guess_map;
pub use first_pass::{Difference, Differences};
pub use hook::{Hook, Socket};
pub use json::Json;
pub use packets::Census;
pub use setup::{Bench, Subject};
pub use tally::{SlowPacket, Tally, Verdict};
