//! Puts the kernel's mappings, and the name of each function that is seen, into the recording.

use std::ops::Range;
use std::thread::JoinHandle;

use perfdata::extension::{MachineRecord, Notice, NoticeCode};
use perfdata::features::BuildId;
use perfdata::record::{FileId, Ksymbol, Mmap, PROT_EXEC, PROT_READ};
use perfdata::{Extension, RecordBuf, SampleId};
use rustc_hash::FxHashSet;

use crate::sys::explain::hidden_kernel_addresses;
use crate::sys::kallsyms::{self, Kallsyms, Module};

const KERNEL_NAME: &str = "[kernel.kallsyms]";
const RECENT_SLOTS: usize = 1 << 12;

pub struct Kernel {
    table: Option<Kallsyms>,
    /// Reading the table takes as long as a short recording, so it is done beside the sampling.
    loading: Option<JoinHandle<Kallsyms>>,
    /// A filter in front of `wanted`: most addresses come again and again.
    recent: Vec<u64>,
    wanted: FxHashSet<u64>,
    /// The start of each function that the recording names.
    named: FxHashSet<u64>,
    mapped: Vec<(Module, Range<u64>)>,
    pub build_ids: Vec<BuildId>,
    pub notices: Vec<Notice>,
}

impl Kernel {
    /// The table is read at once if it is `expected` to be needed, else when it is.
    pub fn new(expected: bool) -> Self {
        let mut kernel = Self {
            table: None,
            loading: None,
            recent: vec![0; RECENT_SLOTS],
            wanted: FxHashSet::default(),
            named: FxHashSet::default(),
            mapped: Vec::new(),
            build_ids: Vec::new(),
            notices: Vec::new(),
        };
        let own = read_build_id("/sys/kernel/notes");
        kernel.build_ids.extend(own.map(|id| BuildId {
            path: KERNEL_NAME.into(),
            id,
            in_kernel: true,
        }));
        if expected {
            kernel.load();
        }
        kernel
    }

    #[inline]
    pub fn need(&mut self, address: u64) {
        let slot = &mut self.recent[(address ^ address >> 12) as usize % RECENT_SLOTS];
        if *slot != address && address >> 63 != 0 {
            *slot = address;
            self.wanted.insert(address);
        }
    }

    /// Writes the names that are needed. Returns `false` if it is still reading them, and may not `wait`.
    pub fn supply(&mut self, out: &mut RecordBuf, wait: bool) -> bool {
        if self.wanted.is_empty() {
            return true;
        }
        if self.loading.is_none() && self.is_stale() {
            self.load();
        }
        if let Some(loading) = self.loading.take_if(|loading| wait || loading.is_finished()) {
            self.adopt(loading.join().unwrap_or_default(), out);
            if self.is_stale() {
                self.load();
                if let Some(again) = self.loading.take_if(|_| wait) {
                    self.adopt(again.join().unwrap_or_default(), out);
                }
            }
        }
        let (Some(table), None) = (&self.table, &self.loading) else { return false };

        let mut symbols = Vec::new();
        // A return address may be just past the function that made the call.
        for address in self.wanted.drain().flat_map(|address| [address, address - 1]) {
            let new = table.find(address).filter(|&index| self.named.insert(table.address(index)));
            symbols.extend(new.map(|index| table.symbol(index)));
        }
        // Module memory may change hands, so its addresses are looked at in every round.
        self.recent.iter_mut().filter(|slot| !table.text.contains(slot)).for_each(|slot| *slot = 0);
        if !symbols.is_empty() {
            symbols.sort_by_key(|symbol| symbol.address);
            out.extension(&Extension::Machine(MachineRecord::KernelSymbols(symbols)));
        }
        true
    }

    fn is_stale(&self) -> bool {
        self.table.as_ref().is_none_or(|table| {
            !table.text.is_empty()
                && self.wanted.iter().any(|address| !table.text.contains(address))
                && kallsyms::modules().iter().any(|module| !table.modules.contains(module))
        })
    }

    fn load(&mut self) {
        let thread = std::thread::Builder::new().name("perfbee-ksyms".into());
        self.loading = thread.spawn(Kallsyms::load).ok();
        if self.loading.is_none() {
            let text = "the kernel's symbols are missing: no thread could be started to read them";
            self.notices.push(Notice::warning(NoticeCode::KernelSymbolsHidden, text));
            self.table.get_or_insert_default();
        }
    }

    fn adopt(&mut self, table: Kallsyms, out: &mut RecordBuf) {
        if table.text.is_empty() {
            let text = format!("kernel functions have no names: {}", hidden_kernel_addresses());
            self.notices.push(Notice::warning(NoticeCode::KernelSymbolsHidden, text));
        } else if self.table.is_none() {
            let id = self.build_ids.first().map(|entry| &entry.id[..]);
            let name = format!("{KERNEL_NAME}{}", table.anchor);
            map(&name, &table.text, table.text.start, id, out);
            if let Some(address) = table.dispatcher {
                let (kind, name) = (Ksymbol::BPF, kallsyms::DISPATCHER.as_bytes());
                let symbol = Ksymbol { address, len: 4096, kind, unregister: false, name };
                out.ksymbol(&symbol, SampleId::default());
            }
        }
        for (module, code) in table.module_code() {
            if self.mapped.iter().any(|(known, _)| known == module) {
                continue;
            }
            self.forget_replaced(module, &code);
            let name = format!("[{}]", module.name);
            let id =
                read_build_id(&format!("/sys/module/{}/notes/.note.gnu.build-id", module.name));
            map(&name, &code, 0, id.as_deref(), out);
            let entry = id.map(|id| BuildId { path: name.into(), id, in_kernel: true });
            self.build_ids.extend(entry.filter(|entry| !self.build_ids.contains(entry)));
            self.mapped.push((module.clone(), code));
        }
        self.table = Some(table);
    }

    fn forget_replaced(&mut self, module: &Module, code: &Range<u64>) {
        self.mapped.retain(|(_, old)| old.end <= code.start || code.end <= old.start);
        let before = self.named.len();
        self.named.retain(|address| !code.contains(address));
        if self.named.len() < before {
            let text = format!(
                "module {} was loaded where another had samples, so their names may be mixed up",
                module.name
            );
            self.notices.push(Notice::warning(NoticeCode::ModuleReplaced, text));
        }
    }
}

fn read_build_id(notes: &str) -> Option<Vec<u8>> {
    Some(binary::BuildId::in_notes(&std::fs::read(notes).ok()?)?.to_vec())
}

fn map(name: &str, code: &Range<u64>, offset: u64, id: Option<&[u8]>, out: &mut RecordBuf) {
    let mmap = Mmap {
        pid: u32::MAX,
        start: code.start,
        len: code.end - code.start,
        offset,
        file: id.map_or(FileId::Unknown, FileId::BuildId),
        protection: PROT_READ | PROT_EXEC,
        path: name.as_bytes(),
        in_kernel: true,
        ..Mmap::default()
    };
    out.mmap(&mmap, SampleId::default());
}
