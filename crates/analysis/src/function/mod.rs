//! What a function is, and which frames stand for a location. Every view asks here, so that all
//! give one figure for one function.

mod identity;
mod policy;

mod numbers;

pub(crate) use identity::Code;
pub use identity::Function;
pub use numbers::{FunctionId, Functions};
pub use policy::FramePolicy;
