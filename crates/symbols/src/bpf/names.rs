//! The strings of one BTF, each made text once.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, OnceLock};

use perfdata::btf::{Btf, MapDefinition};
use perfdata::{limits, text};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct BtfNames {
    data: Vec<u8>,
    strings: Mutex<FxHashMap<u32, Arc<str>>>,
    types: Mutex<FxHashMap<u32, Option<Arc<str>>>>,
    maps: OnceLock<Vec<MapDefinition>>,
}

impl BtfNames {
    pub fn new(data: Vec<u8>) -> Self {
        Self { data, strings: Mutex::default(), types: Mutex::default(), maps: OnceLock::new() }
    }

    /// `None` for the empty string too.
    pub fn string(&self, offset: u32) -> Option<Arc<str>> {
        if let Some(known) = self.strings.lock().ok()?.get(&offset) {
            return Some(known.clone());
        }
        let string = shared(Btf::parse(&self.data).ok()?.string(offset)?)?;
        self.strings.lock().ok()?.insert(offset, string.clone());
        Some(string)
    }

    /// Every string as [`BtfNames::string`] gives it, and whatever else in the BTF looks like one.
    pub fn all_strings(&self) -> FxHashSet<Cow<'_, str>> {
        let strings = self.data.split(|&byte| byte == 0);
        strings.map(|it| text::from_bytes(&it[..it.len().min(limits::BTF_STRING_BYTES)])).collect()
    }

    pub fn maps(&self) -> &[MapDefinition] {
        self.maps.get_or_init(|| Btf::parse(&self.data).map_or(Vec::new(), |btf| btf.maps()))
    }

    pub fn of_type(&self, id: u32) -> Option<Arc<str>> {
        let find = || shared(Btf::parse(&self.data).ok()?.type_names().nth(id as usize)?);
        self.types.lock().ok()?.entry(id).or_insert_with(find).clone()
    }
}

fn shared(bytes: &[u8]) -> Option<Arc<str>> {
    (!bytes.is_empty()).then(|| text::from_bytes(bytes).into())
}
