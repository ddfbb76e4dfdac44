//! Time off the CPU, and the views that set it beside time on it.

mod site;

mod causes;
mod reason;
mod threads;
mod view;

mod longest;

pub use causes::{preemptor, state, waker, waker_stack};
pub use longest::{DescribedWait, LongWait, Longest};
pub use reason::reason;
pub use site::{own_frames, site, site_location};
pub(crate) use threads::{Life, lives};

pub use crate::profile::{Accounts, Lengths, ThreadTotals, WaitClass};
pub use crate::sample::Kind;
pub use crate::selection::View;
