//! Recordings whose every figure is known, for tests. They need no root, no kernel feature and no
//! compiler.
//!
//! ```text
//! let app = Binary::write(folder.join("app"), &["main:5", "work:11", "hash:2 in work:12"]);
//! let filter = Program::new(7, XDP, "filter").with_code(&["filter:20 | count++;"]);
//! let mut file = Synthetic::new();
//! file.load(&filter).thread(10, 10, "app").map(&app);
//! file.samples(30, &["hash:2 in work:12", "main"]);
//! file.samples(70, &["filter:20", "do_syscall_64", "work:11", "main"]);
//! file.woken_by((20, 20), &["pipe_write"]).blocked(5 * MILLISECOND, &["pipe_read", "main"]);
//! file.save(folder.join("perf.data"));
//! ```
//!
//! A stack has its leaf first. Each frame is one of these:
//!
//! | frame | means |
//! |---|---|
//! | `work:11`, `hash:2 in work:12` | that line of a binary in this process, or of a loaded program |
//! | `work` | the first line of that function |
//! | `app!work:11`, `7!filter` | the same in one binary, or in the program with one id |
//! | `0x1234` | that address |
//! | any other name | a function of the kernel, made up on first use |

mod code;

mod dwarf;
mod elf;

mod binary;
mod program;

mod recording;

mod bpf;
mod interpreted;
mod output;
mod tasks;
mod waits;

mod timeline;

pub use binary::{Binary, mapping};
pub use program::{KPROBE, Program, TRACEPOINT, TRACING, XDP};
pub use recording::{MILLISECOND, PERIOD, SECOND, Synthetic, words};
