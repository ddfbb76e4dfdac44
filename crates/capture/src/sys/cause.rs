//! The one type for "the kernel refused, because".

use std::fmt;

/// The true cause of a failure. It prints as one line, the fix included.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    pub detail: String,
    pub fix: Option<String>,
}

impl Cause {
    pub fn new(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { detail: detail.into(), fix: Some(fix.into()) }
    }

    pub fn without_fix(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), fix: None }
    }

    /// Puts what was being tried, such as "cannot count with BPF", before the cause.
    pub fn context(self, what: &str) -> Self {
        Self { detail: format!("{what}: {}", self.detail), ..self }
    }

    /// Takes apart a message that ends with its way out, if there is one.
    pub(crate) fn from_line(line: impl ToString) -> Self {
        let line = line.to_string();
        match line.split_once("; ") {
            Some((detail, fix)) => Self::new(detail, fix),
            None => Self::without_fix(line),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.detail)?;
        self.fix.iter().try_for_each(|fix| write!(out, "; {fix}"))
    }
}

impl std::error::Error for Cause {}
