//! Puts stacks into a message's tables of strings, functions, locations and mappings.

use std::sync::Arc;

use analysis::tree::Category;
use analysis::{Container, LocationId, Module, Numbering, Recording, Row, Selected, ThreadId};
use rustc_hash::FxHashMap;

use super::message;
use crate::about;

pub fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[derive(Default)]
pub struct Builder {
    pub message: message::Profile,
    pub strings: Numbering<String>,
    /// By the index of our own location. 0 until it is first used.
    location_ids: Vec<u64>,
    wait_location_ids: FxHashMap<Category, u64>,
    function_ids: FxHashMap<(i64, i64), u64>,
    /// By the module's address in memory.
    mapping_ids: FxHashMap<usize, u64>,
    labels: FxHashMap<(ThreadId, u64), Vec<message::Label>>,
}

impl Builder {
    pub fn text(&mut self, text: &str) -> i64 {
        self.strings.index_of(&*analysis::text::printable(text)).into()
    }

    pub fn value_type(&mut self, name: &str, unit: &str) -> message::ValueType {
        message::ValueType { name: self.text(name), unit: self.text(unit) }
    }

    pub fn sample(&mut self, selected: &Selected, stack: &[LocationId], row: &Row) {
        let recording = selected.recording;
        let wait = Category::of_wait(recording, row.event);
        let mut location_id = Vec::with_capacity(stack.len() + 1);
        location_id.extend(wait.map(|kind| self.wait_location(kind)));
        location_id.extend(stack.iter().map(|&location| self.location(selected, location)));

        let label = self.labels(recording, row).to_vec();
        let value = vec![signed(row.samples), signed(row.period)];
        self.message.sample.push(message::Sample { location_id, value, label });
    }

    fn labels(&mut self, recording: &Recording, row: &Row) -> &[message::Label] {
        let key = (row.thread, row.cgroup);
        if !self.labels.contains_key(&key) {
            let thread = recording.thread(row.thread);
            let Container { id, pod_uid } = about::container(recording, row.cgroup);
            let texts = [
                ("comm", Some(thread.comm.to_string())),
                ("pid", Some((thread.pid as i32).to_string())),
                ("tid", Some((thread.tid as i32).to_string())),
                ("cgroup", recording.cgroup(row.cgroup).map(|path| path.to_string())),
                ("container_id", id),
                ("pod_uid", pod_uid),
            ];
            let labels = texts.into_iter().filter_map(|(key, text)| {
                Some(message::Label { text: self.text(&text?), key: self.text(key) })
            });
            let labels = labels.collect();
            self.labels.insert(key, labels);
        }
        &self.labels[&key]
    }

    fn location(&mut self, selected: &Selected, location: LocationId) -> u64 {
        let recording = selected.recording;
        self.location_ids.resize(recording.ids.location_count(), 0);
        if self.location_ids[location.index()] == 0 {
            let frames = selected.frames(location);
            let place = recording.location(location).clone();
            let mapping_id = self.mapping(recording, &place.module);
            let address = place.instruction();
            let mapping = &mut self.message.mapping[mapping_id as usize - 1];
            if !place.module.kind.is_user() {
                let is_first = mapping.memory_limit == 0;
                mapping.memory_start =
                    if is_first { address } else { mapping.memory_start.min(address) };
            }
            mapping.memory_limit = mapping.memory_limit.max(address.saturating_add(1));
            let line = frames.iter().map(|(function, frame)| message::Line {
                function_id: self.function(&function.label(), frame.file.as_deref()),
                line: frame.line.unwrap_or(0).into(),
            });
            let line = line.collect();
            self.location_ids[location.index()] = self.add_location(mapping_id, address, line);
        }
        self.location_ids[location.index()]
    }

    fn wait_location(&mut self, kind: Category) -> u64 {
        if !self.wait_location_ids.contains_key(&kind) {
            let line =
                message::Line { function_id: self.function(kind.wait_frame(), None), line: 0 };
            let id = self.add_location(0, 0, vec![line]);
            self.wait_location_ids.insert(kind, id);
        }
        self.wait_location_ids[&kind]
    }

    pub fn add_location(&mut self, mapping_id: u64, address: u64, line: Vec<message::Line>) -> u64 {
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(message::Location { id, mapping_id, address, line });
        id
    }

    pub fn function(&mut self, name: &str, file: Option<&str>) -> u64 {
        let (name, filename) = (self.text(name), self.text(file.unwrap_or_default()));
        *self.function_ids.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            self.message.function.push(message::Function { id, name, filename });
            id
        })
    }

    /// A binary is one mapping for all processes, at address 0, so its addresses are file offsets.
    pub fn mapping(&mut self, recording: &Recording, module: &Arc<Module>) -> u64 {
        let key = Arc::as_ptr(module).addr();
        if let Some(&id) = self.mapping_ids.get(&key) {
            return id;
        }
        let id = self.message.mapping.len() as u64 + 1;
        let build_id = module.image.and_then(|image| recording.names.symbolizer.build_id(image));
        let build_id: String =
            build_id.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        let (start, len) = module.function.as_ref().map_or((0, 0), |code| (code.address, code.len));
        let mapping = message::Mapping {
            id,
            memory_start: start,
            memory_limit: start.saturating_add(len.into()),
            filename: self.text(&module.path),
            build_id: self.text(&build_id),
            // These keep a reader from resolving addresses again, against files of its own.
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        self.message.mapping.push(mapping);
        self.mapping_ids.insert(key, id);
        id
    }
}
