//! A recording as views read it: ids go in, and names come out.

use std::sync::Arc;

use perfdata::Event;
use rustc_hash::FxHashMap;
use symbols::Symbol;

use crate::ids::Extent;
use crate::sample::Kind;
use crate::{About, CodeKind, Frame, Ids, Location, LocationId, Names, Sample, Thread, ThreadId};

#[derive(Clone, Copy)]
pub struct Recording<'a> {
    pub about: &'a About,
    pub names: &'a Names,
    pub ids: &'a Ids,
}

impl<'a> Recording<'a> {
    #[inline]
    pub fn events(&self) -> &'a [Event] {
        &self.about.header.events
    }

    pub fn has_waits(&self) -> bool {
        self.events().iter().any(Kind::is_wait)
    }

    /// Whether it has all three states: running, blocked and waiting for a CPU.
    pub fn has_switches(&self) -> bool {
        self.events().iter().any(|event| Kind::of(event) == Some(Kind::Runnable))
    }

    #[inline]
    pub fn thread(&self, id: ThreadId) -> &'a Thread {
        self.ids.thread(id)
    }

    /// By pid: the last name of its main thread, or of another if that was never sampled.
    pub fn process_names(&self) -> FxHashMap<u32, &'a str> {
        let (main, others): (Vec<_>, _) = self.ids.threads().partition(|it| it.pid == it.tid);
        others.into_iter().chain(main).map(|thread| (thread.pid, &*thread.comm)).collect()
    }

    #[inline]
    pub fn location(&self, id: LocationId) -> &'a Location {
        self.ids.location(id)
    }

    /// The path of the cgroup with this id.
    pub fn cgroup(&self, id: u64) -> Option<&'a Arc<str>> {
        self.about.cgroups.get(&id)
    }

    /// The real function at a location. It reads no debug information.
    #[inline]
    pub fn symbol(&self, id: LocationId) -> Option<&'a Symbol> {
        Some(&self.extent(id)?.symbol)
    }

    #[inline]
    fn extent(&self, id: LocationId) -> Option<&'a Extent> {
        self.ids.extent(id, || self.find_extent(self.location(id)))
    }

    /// Whether it is user code that has no symbol of its own.
    pub(crate) fn is_stripped(&self, id: LocationId) -> bool {
        self.location(id).module.kind == CodeKind::User
            && self.extent(id).is_none_or(|it| it.stripped)
    }

    fn find_extent(&self, location: &Location) -> Option<Extent> {
        let (module, symbolizer) = (&location.module, &self.names.symbolizer);
        if let Some(code) = &module.function {
            let (name, start, len) = (module.name.clone(), code.address, code.len.into());
            return Some(Extent { symbol: Symbol { name, start, len }, stripped: false });
        }
        if module.kind == CodeKind::Incomplete {
            let symbol = Symbol { name: module.name.clone(), start: 0, len: 0 };
            return Some(Extent { symbol, stripped: false });
        }
        if let Some((function, line)) = location.in_source() {
            let start = location.offset - u64::from(line.unwrap_or(0));
            let symbol = Symbol { name: function.name.clone(), start, len: 1 << u32::BITS };
            return Some(Extent { symbol, stripped: false });
        }
        let image = module.image?;
        // An interrupted address looks like a return address in a kernel stack. One that is the
        // first byte of a function was not reached by returning.
        let entry = (location.is_return && module.kind == CodeKind::Kernel)
            .then(|| symbolizer.symbol(image, location.offset))
            .flatten()
            .filter(|symbol| symbol.start == location.offset && !symbol.name.starts_with("__pfx_"));
        let named = entry.or_else(|| symbolizer.symbol(image, location.instruction()));
        let stripped = named.is_none();
        let symbol = named.or_else(|| symbolizer.stripped_function(image, location.instruction()));
        Some(Extent { symbol: symbol?, stripped })
    }

    /// The real function at a location, as a frame without a source line.
    pub fn function(&self, id: LocationId) -> Frame {
        let (location, extent) = (self.location(id), self.extent(id));
        let in_code = extent.filter(|_| location.module.kind != CodeKind::Interpreted);
        Frame {
            module: location.module.clone(),
            symbol: extent.map(|it| it.symbol.name.clone()),
            symbol_offset: in_code.map_or(0, |it| location.offset.saturating_sub(it.symbol.start)),
            stripped: extent.is_some_and(|it| it.stripped),
            file: None,
            line: None,
            text: None,
            inlined: false,
        }
    }

    /// The real function at a location, with the innermost line there if lines are wanted.
    pub fn real_frame(&self, id: LocationId, with_line: bool) -> Frame {
        let real = self.function(id);
        match with_line {
            true => {
                let Frame { file, line, text, .. } = self.frames(id)[0].clone();
                Frame { file, line, text, ..real }
            }
            false => real,
        }
    }

    /// The frames at a location, with their lines: inlined functions first, the real one last.
    /// There is always at least one. This reads debug information, which can take seconds.
    pub fn frames(&self, id: LocationId) -> &'a [Frame] {
        self.ids.frames(id, || self.find_frames(id))
    }

    fn find_frames(&self, id: LocationId) -> Box<[Frame]> {
        let (real, location) = (self.function(id), self.location(id));
        if let Some((_, line @ Some(_))) = location.in_source() {
            return [Frame { file: Some(location.module.path.clone()), line, ..real }].into();
        }
        let offset = if real.symbol.is_some() && real.symbol_offset == 0 {
            location.offset
        } else {
            location.instruction()
        };
        let sources = match (location.module.program(), location.module.image) {
            (Some(program), _) => self.names.bpf.source(program, offset),
            (None, Some(image)) => self.names.symbolizer.source(image, offset),
            (None, None) => Vec::new(),
        };
        let count = sources.len();
        let frames = sources.into_iter().enumerate().map(|(index, source)| {
            let inlined = index + 1 < count;
            // DWARF may know a function whose symbol was stripped.
            let by_source = inlined || real.own_symbol().is_none() && source.function.is_some();
            Frame {
                symbol: if by_source { source.function } else { real.symbol.clone() },
                stripped: real.stripped && !by_source,
                file: source.file,
                line: source.line,
                text: source.text,
                inlined,
                ..real.clone()
            }
        });
        if count == 0 { [real.clone()].into() } else { frames.collect() }
    }

    /// Where a sample's leaf is, and then its callers.
    #[inline]
    pub fn locations_of<'s>(
        &self,
        sample: &Sample<'s>,
    ) -> impl Iterator<Item = LocationId> + use<'s> {
        // A precise event's address is a little earlier than its call chain, and may be in a
        // function that has returned since.
        let start = |location| self.symbol(location).map(|symbol| (symbol.start, &symbol.name));
        let is_leaf = |at| at == sample.leaf || start(at) == start(sample.leaf);
        let skipped = sample.stack.first().is_some_and(|first| is_leaf(first.location));
        let callers = sample.stack[usize::from(skipped)..].iter().map(|entry| entry.location);
        std::iter::once(sample.leaf).chain(callers)
    }
}
