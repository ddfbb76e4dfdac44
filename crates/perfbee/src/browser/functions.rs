//! The screens that list functions: all of them, and the callers of one.

use std::cmp::Reverse;
use std::sync::Arc;

use analysis::annotate::Choice;
use analysis::{CodeKind, LocationId, Recording, Total, UNKNOWN};
use rustc_hash::FxHashMap;

use super::Place;
use super::scope::{Scope, Zoom};
use super::sheet::{Column, Line, Sheet};

/// The same in every profile of a recording, and for every copy of a BPF program.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Function {
    Named(Choice),
    /// All the code of a binary that has no symbol.
    Unnamed {
        dso: Arc<str>,
        kind: CodeKind,
    },
}

impl Function {
    fn name(&self) -> &str {
        match self {
            Self::Named(choice) => choice.name(),
            Self::Unnamed { .. } => UNKNOWN,
        }
    }

    /// A name that says something without its binary beside it.
    pub fn title(&self) -> String {
        match self {
            Self::Named(choice) => choice.name().to_string(),
            Self::Unnamed { dso, .. } => format!("{UNKNOWN} in {dso}"),
        }
    }

    /// Its binary or its program.
    fn home(&self) -> String {
        match self {
            Self::Named(Choice { subject, .. }) => match subject.dso() {
                Some(dso) => dso.to_string(),
                None => format!("[bpf] {}", subject.name),
            },
            Self::Unnamed { dso, .. } => dso.to_string(),
        }
    }

    /// A row about it, which starts with `cells`.
    pub fn line(&self, mut cells: Vec<String>) -> Line {
        let (kind, open) = match self {
            Self::Named(choice) => (choice.subject.kind, Some(Place::source(choice.clone()))),
            Self::Unnamed { kind, .. } => (*kind, None),
        };
        let detail = format!("{} in {}", self.name(), self.home());
        cells.extend([self.name().to_owned(), self.home()]);
        let zoom = Some(Zoom::Function(self.clone()));
        Line { look: kind.into(), key: detail.clone(), detail, open, zoom, ..Line::new(cells) }
    }
}

/// Numbers the functions of one profile.
#[derive(Default)]
pub struct Functions {
    all: Vec<Function>,
    numbers: FxHashMap<Function, usize>,
    by_location: Vec<Option<usize>>,
}

impl Functions {
    pub fn number(&mut self, recording: &Recording, at: LocationId) -> usize {
        self.by_location.resize(recording.ids.location_count(), None);
        *self.by_location[at.index()].get_or_insert_with(|| {
            let function = Choice::at(recording, at).map(Function::Named).unwrap_or_else(|| {
                let module = &recording.location(at).module;
                Function::Unnamed { dso: module.name.clone(), kind: module.kind }
            });
            *self.numbers.entry(function).or_insert_with_key(|function| {
                self.all.push(function.clone());
                self.all.len() - 1
            })
        })
    }

    pub fn get(&self, number: usize) -> &Function {
        &self.all[number]
    }
}

#[derive(Default, Clone)]
struct Sum {
    own: Total,
    whole: Total,
    /// A recursive function counts once for each stack.
    last_row: Option<usize>,
    /// In the last stack that has it, which puts callers that cost the same in their order.
    depth: usize,
}

pub fn all(scope: &mut Scope<'_>, by_total: bool) -> Sheet {
    let (mut functions, mut sums) = (Functions::default(), Vec::<Sum>::new());
    let mut has_callers = false;
    for (index, row) in scope.profile.rows.iter().enumerate() {
        for (depth, &at) in scope.profile.stack(row.stack).iter().enumerate() {
            let number = functions.number(scope.recording, at);
            sums.resize(functions.all.len(), Sum::default());
            let sum = &mut sums[number];
            if sum.last_row.replace(index) != Some(index) {
                sum.whole.add(row.samples, row.period);
                sum.depth = depth;
            }
            match depth {
                0 => sum.own.add(row.samples, row.period),
                _ => has_callers = true,
            }
        }
    }
    let mut sorted: Vec<_> = functions.all.iter().zip(sums).collect();
    sorted.sort_by_key(|&(function, Sum { own, whole, depth, .. })| {
        let (first, second) = if by_total { (whole, own) } else { (own, whole) };
        (Reverse((first.period, first.samples, second.period)), depth, function.name())
    });

    let mut sheet = counted(scope);
    sheet.columns.push(Column::number("Self"));
    sheet.columns.extend(has_callers.then(|| Column::number("Total")));
    sheet.columns.extend([Column::name("Function"), Column::text("In")]);
    for (function, Sum { own, whole, .. }) in sorted {
        let mut shares = vec![scope.share(own)];
        shares.extend(has_callers.then(|| scope.share(whole)));
        let heat = scope.percent(if by_total { whole } else { own });
        let mut line = Line { heat, ..function.line(shares) };
        line.detail += &format!(": {} samples of its own", own.samples);
        sheet.lines.push(line);
    }
    sheet
}

/// Who called the last of `path`, in the stacks where each of them called the one before.
pub fn callers(scope: &mut Scope<'_>, path: &[Function]) -> Sheet {
    let mut functions = Functions::default();
    let (mut sums, mut through) = (FxHashMap::<Option<usize>, Total>::default(), Total::default());
    for row in &scope.profile.rows {
        let stack = scope.profile.stack(row.stack).iter();
        let mut stack: Vec<usize> =
            stack.map(|&at| functions.number(scope.recording, at)).collect();
        stack.dedup();
        let is_path = |window: &[usize]| window.iter().map(|&it| functions.get(it)).eq(path);
        if let Some(start) = stack.windows(path.len()).position(is_path) {
            let caller = stack.get(start + path.len()).copied();
            sums.entry(caller).or_default().add(row.samples, row.period);
            through.add(row.samples, row.period);
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(caller, total)| (Reverse((total.period, total.samples)), caller));

    let names: Vec<_> = path.iter().map(Function::title).collect();
    let share = scope.percent(through);
    let mut sheet = Sheet::saying(format!("{share:.2}% goes through {}", names.join(" <- ")));
    sheet.columns = vec![Column::number("Total"), Column::name("Caller"), Column::text("In")];
    sheet.is_absent = sums.is_empty();
    for (caller, total) in sums {
        let line = match caller {
            Some(caller) => functions.get(caller).line(vec![scope.share(total)]),
            None => Line::new([scope.share(total), "[the stack ends here]".into()]),
        };
        sheet.lines.push(Line { heat: scope.percent(total), ..line });
    }
    sheet
}

pub fn processes(scope: &mut Scope<'_>) -> Sheet {
    let mut sums = FxHashMap::<u32, Total>::default();
    for row in &scope.profile.rows {
        sums.entry(scope.recording.thread(row.thread).pid)
            .or_default()
            .add(row.samples, row.period);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(pid, total)| (Reverse((total.period, total.samples)), pid));

    let mut sheet = counted(scope);
    sheet.columns = vec![Column::number("Share"), Column::number("Pid"), Column::name("Command")];
    let names = scope.recording.process_names();
    for (pid, total) in sums {
        let (name, shown) = (names.get(&pid).copied().unwrap_or(UNKNOWN), pid as i32);
        sheet.lines.push(Line {
            heat: scope.percent(total),
            key: pid.to_string(),
            detail: format!("{name}, process {shown}: {} samples", total.samples),
            zoom: Some(Zoom::Process { pid, name: format!("{name}[{shown}]") }),
            ..Line::new([scope.share(total), shown.to_string(), name.to_owned()])
        });
    }
    sheet
}

/// An empty sheet, which says so if it will stay empty.
fn counted(scope: &Scope<'_>) -> Sheet {
    match (scope.profile.rows.is_empty(), scope.is_live) {
        (false, _) => Sheet::default(),
        (true, true) => Sheet::saying("No samples in this interval."),
        (true, false) => Sheet::saying("No samples."),
    }
}
