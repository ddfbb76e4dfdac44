//! `--parent`: the innermost function of a stack whose name matches a pattern.

use std::sync::Arc;

use regex_lite::Regex;

use crate::location::slot;
use crate::{Error, LocationId, Recording};

/// perf's.
const DEFAULT_PATTERN: &str = "^sys_|^do_page_fault";

#[derive(Debug, Clone)]
pub struct Parent {
    pattern: Regex,
    /// Samples without a parent are left out.
    pub excludes_others: bool,
    pub(super) is_met: bool,
    /// By location: the name that matches there, once it has been looked at.
    names: Vec<Option<Option<Arc<str>>>>,
}

impl Parent {
    pub fn new(pattern: Option<&str>, excludes_others: bool) -> Result<Self, Error> {
        let text = pattern.unwrap_or(DEFAULT_PATTERN);
        let pattern = Regex::new(text).map_err(|error| {
            Error::Options(format!(
                "--parent `{text}` is no regular expression ({error}); put \\ before ( [ + and *"
            ))
        })?;
        Ok(Self { pattern, excludes_others, is_met: false, names: Vec::new() })
    }

    pub(super) fn pattern(&self) -> &str {
        self.pattern.as_str()
    }

    fn name_at(&self, recording: &Recording, at: LocationId) -> Option<Arc<str>> {
        let mut frames = recording.frames(at).iter().filter(|frame| frame.symbol.is_some());
        let matches = |name| self.pattern.is_match(name);
        frames.find(|it| matches(it.name()) || matches(it.plain_name()))?.symbol.clone()
    }

    /// Whether the stack passes. It remembers what it finds, for [`Parent::of`].
    pub(super) fn meet(
        &mut self,
        recording: &Recording,
        mut stack: impl Iterator<Item = LocationId>,
    ) -> bool {
        let is_found = stack.any(|at| {
            if slot(&mut self.names, at.index()).is_none() {
                self.names[at.index()] = Some(self.name_at(recording, at));
            }
            matches!(self.names[at.index()], Some(Some(_)))
        });
        self.is_met |= is_found;
        is_found || !self.excludes_others
    }

    pub(crate) fn of(&self, recording: &Recording, stack: &[LocationId]) -> Option<Arc<str>> {
        stack.iter().find_map(|&at| match self.names.get(at.index()) {
            Some(Some(known)) => known.clone(),
            _ => self.name_at(recording, at),
        })
    }
}
