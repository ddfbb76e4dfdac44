//! Lets threads share one set of look-ups.

use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use perfdata::extension::{MachineRecord, Notice};
use perfdata::record::Mmap;
use perfdata::{Attr, Features, Sample};

use crate::{Error, ImageId, JitAddress, SearchOptions, SourceFrame, Symbol, Unwound, symbolizer};

type Find<'a> = &'a dyn Fn(u64) -> Option<(ImageId, u64)>;

pub struct Symbolizer {
    pub jits: Jits,
}

pub struct Jits(Mutex<symbolizer::Symbolizer>);

impl Jits {
    fn lock(&self) -> MutexGuard<'_, symbolizer::Symbolizer> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn mapped(&mut self, mmap: &Mmap<'_>, time: u64) {
        self.lock().jits.mapped(mmap, time)
    }

    pub fn forked(&mut self, parent: u32, child: u32, time: u64) {
        self.lock().jits.forked(parent, child, time)
    }

    pub fn replaced(&mut self, pid: u32, time: u64) {
        self.lock().jits.replaced(pid, time)
    }

    pub fn exited(&mut self, pid: u32, time: u64) {
        self.lock().jits.exited(pid, time)
    }
}

impl Symbolizer {
    pub fn new(options: SearchOptions, features: &Features) -> Result<Self, Error> {
        Ok(Self { jits: Jits(symbolizer::Symbolizer::new(options, features)?.into()) })
    }

    pub fn set_recording_end(&mut self, time: SystemTime) {
        self.jits.lock().set_recording_end(time)
    }

    pub fn add_machine_record(&mut self, record: &MachineRecord) {
        self.jits.lock().add_machine_record(record)
    }

    pub fn forget_history(&mut self) {
        self.jits.lock().forget_history()
    }

    pub fn release(&mut self, id: ImageId) -> bool {
        self.jits.lock().release(id)
    }

    pub fn image(&mut self, mmap: &Mmap<'_>) -> ImageId {
        self.jits.lock().image(mmap)
    }

    pub fn kernel_image(&self) -> ImageId {
        self.jits.lock().kernel_image()
    }

    pub fn jit_code(&self, at: JitAddress, comm: Option<&str>) -> Option<(ImageId, u32, u64)> {
        self.jits.lock().jit_code(at, comm)
    }

    pub fn symbol(&self, image: ImageId, offset: u64) -> Option<Symbol> {
        self.jits.lock().symbol(image, offset)
    }

    pub fn stripped_function(&self, image: ImageId, offset: u64) -> Option<Symbol> {
        self.jits.lock().stripped_function(image, offset)
    }

    pub fn source(&self, image: ImageId, offset: u64) -> Vec<SourceFrame> {
        self.jits.lock().source(image, offset)
    }

    pub fn code(&self, image: ImageId, offset: u64, len: u64) -> Option<(u64, Vec<u8>)> {
        self.jits.lock().code(image, offset, len)
    }

    pub fn build_id(&self, image: ImageId) -> Option<Vec<u8>> {
        self.jits.lock().build_id(image)
    }

    pub fn unwind(
        &self,
        sample: &Sample<'_>,
        attr: &Attr,
        find: Find<'_>,
        out: &mut Vec<u64>,
    ) -> Unwound {
        self.jits.lock().unwind(sample, attr, find, out)
    }

    pub fn caller_of_frameless(
        &self,
        sample: &Sample<'_>,
        attr: &Attr,
        ip: u64,
        find: Find<'_>,
    ) -> Option<u64> {
        self.jits.lock().caller_of_frameless(sample, attr, ip, find)
    }

    pub fn notices(&self) -> Vec<Notice> {
        self.jits.lock().notices()
    }
}
