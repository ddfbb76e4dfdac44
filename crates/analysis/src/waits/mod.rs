//! Time off the CPU, and the views that set it beside time on it.

mod causes;
mod reason;
mod threads;
mod view;

pub use causes::{preemptor, site, site_location, state, waker, waker_stack};
pub use reason::reason;
pub(crate) use threads::{Life, lives};
pub(crate) use view::not_sampled;

pub use crate::profile::{Accounts, Lengths, ThreadTotals, WaitClass};
pub use crate::sample::Kind;
pub use crate::selection::View;
