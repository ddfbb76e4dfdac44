//! A flag that look-ups on any thread may raise.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    /// Writes only once, so that cores do not take the cache line from each other.
    #[inline]
    pub fn raise(&self) {
        if !self.is_raised() {
            self.0.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn take(&mut self) -> bool {
        std::mem::take(self.0.get_mut())
    }
}
