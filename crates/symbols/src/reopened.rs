//! Opens a binary again when it is overwritten in place.

use std::sync::OnceLock;

use crate::dso::Dso;

/// Each version of a file that was opened, since other threads may still hold an old one.
pub struct Reopened<T>(OnceLock<Option<Box<(T, Self)>>>);

impl<T> Default for Reopened<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: AsRef<Dso>> Reopened<T> {
    pub fn get(&self, open: impl Fn() -> Option<T>) -> Option<&T> {
        let mut next = self;
        loop {
            let opened = next.0.get_or_init(|| Some(Box::new((open()?, Self::default()))));
            match opened.as_deref()? {
                (stale, later) if stale.as_ref().was_overwritten() => next = later,
                (current, _) => return Some(current),
            }
        }
    }

    /// The last that was opened, without a look at its files. `None` before the first attempt.
    #[inline]
    pub fn last(&self) -> Option<Option<&T>> {
        let Some((opened, later)) = self.0.get()?.as_deref() else { return Some(None) };
        later.last().or(Some(Some(opened)))
    }

    /// Frees all but the last.
    pub fn close_stale(&mut self) {
        while let Some(Some(opened)) = self.0.get_mut()
            && opened.1.0.get().is_some()
        {
            *self = std::mem::take(&mut opened.1);
        }
    }
}

impl AsRef<Self> for Dso {
    fn as_ref(&self) -> &Self {
        self
    }
}
