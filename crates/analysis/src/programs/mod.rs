//! BPF programs as wholes: their names, copies, maps and attachments.

mod names;

mod attribution;

mod blind_spots;
mod tail_calls;

mod dispatch;
mod summary;

mod notices;

pub use attribution::{MapAccess, innermost, map_access};
pub(crate) use attribution::{access_at, architecture, call_sites, kernel_function};
pub use dispatch::{Dispatch, dispatch, dispatch_costs};
pub(crate) use names::make_names_comparable;
pub use names::{KERNEL_NAME_LEN, list, name, name_at, with_tag, without_tag};
pub use notices::{disagreement, helpers_uncounted};
pub(crate) use notices::{no_btf, notices};
pub use summary::{Grouping, KernelRuns, NotSampled, Summary, summarize};
pub(crate) use tail_calls::reachable;
pub use tail_calls::{TailCall, entry_points, tail_calls};

pub use crate::about::{Loader, Programs};
