//! What a screen is about, and what that is called.

use std::sync::Arc;

use analysis::breakdown::Zoom;
use analysis::function::Function;
use analysis::listing::Choice;
use analysis::{LocationId, Recording};

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    /// The table that `report`'s flags ask for.
    #[value(skip)]
    Report,
    Functions,
    Programs,
    Waits,
    Processes,
}

impl Tab {
    pub const USUAL: [Self; 4] = [Self::Functions, Self::Programs, Self::Waits, Self::Processes];

    pub fn title(self) -> &'static str {
        match self {
            Self::Report => "Report",
            Self::Functions => "Functions",
            Self::Programs => "BPF programs",
            Self::Waits => "Waits",
            Self::Processes => "Processes",
        }
    }
}

/// What a screen shows. It keeps its meaning from one profile to the next.
#[derive(Clone)]
pub enum Place {
    Tab(Tab),
    Program(Arc<str>),
    /// `line` is part of the key of the line to start at.
    Source {
        choice: Choice,
        line: Option<String>,
    },
    Callee {
        name: Arc<str>,
        of: Function,
    },
    /// The innermost comes first.
    Callers(Vec<Function>),
}

impl Place {
    pub fn source(choice: Choice) -> Self {
        Self::Source { choice, line: None }
    }

    /// The source of the real function at a location, opened at its line.
    pub fn of_line(recording: &Recording, at: LocationId) -> Option<Self> {
        let (function, frame) = (Function::real(recording, at), &recording.frames(at)[0]);
        let line = Some(line_key(frame.file.as_deref(), frame.line));
        function.symbol.is_some().then(|| Self::Source { choice: Choice::only(function), line })
    }

    /// The source of a function that is at this location. An inlined one is in that of another.
    pub fn of_function(recording: &Recording, function: &Function, at: LocationId) -> Option<Self> {
        match function.inlined {
            true => Self::of_line(recording, at),
            false => {
                function.symbol.is_some().then(|| Self::source(Choice::only(function.clone())))
            }
        }
    }

    pub fn title(&self) -> String {
        match self {
            Self::Tab(tab) => tab.title().into(),
            Self::Program(name) | Self::Callee { name, .. } => name.to_string(),
            Self::Source { choice, .. } => choice.function.name().into(),
            Self::Callers(path) => {
                format!("callers of {}", path.last().map(function_title).unwrap_or_default())
            }
        }
    }
}

/// A name that says something without its binary beside it.
pub fn function_title(function: &Function) -> String {
    match function.symbol {
        Some(_) => function_name(function),
        None => format!("{} in {}", function.name(), function.owner),
    }
}

pub fn function_name(function: &Function) -> String {
    format!("{}{}", function.name(), if function.inlined { " (inlined)" } else { "" })
}

pub fn zoom_title(zoom: &Zoom) -> String {
    match zoom {
        Zoom::Function(function) => function_title(function),
        Zoom::Program(name) => name.to_string(),
        Zoom::Process { name, .. } => name.clone(),
    }
}

/// What the key of a source line's row contains.
pub fn line_key(file: Option<&str>, line: Option<u32>) -> String {
    format!("<{}:{}>", file.unwrap_or_default(), line.unwrap_or(0))
}
