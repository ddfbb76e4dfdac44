//! The one entry to native, JIT-compiled and kernel symbols.

use std::time::SystemTime;

use binary::{MappedFile, VDSO};
use perfdata::Features;
use perfdata::extension::{JitFiles, MachineRecord, Notice};
use perfdata::record::Mmap;
use rustc_hash::FxHashMap;
use unwind::{Architecture, Code};

use crate::archive::{Archive, Member};
use crate::jit::{JitAddress, Jits};
use crate::kernel::{Kernel, Module};
use crate::problems::Problem;
use crate::search::{self, Search};
use crate::user::UserImage;
use crate::{Error, ImageId, SearchOptions, SourceFrame, Symbol, running};

const KERNEL: ImageId = ImageId(0);
/// How often history is forgotten between two sweeps of the images.
const ROUNDS_PER_SWEEP: u32 = 30;

enum Image {
    Kernel,
    Module(Module),
    User(UserImage),
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// A module has other addresses each time it is loaded.
    Module(MappedFile, u64),
    User(MappedFile),
}

/// An `offset` is the offset in the file for a user image, the run-time address for the kernel and
/// its modules, and what [`Symbolizer::jit_code`] gave for JIT-compiled code.
pub struct Symbolizer {
    /// The recording has Python's frames, or says why not.
    pub recorder_knows_python: bool,
    pub jits: Jits,
    search: Search,
    arch: Option<Architecture>,
    kernel: Kernel,
    /// By id. Those of JIT-compiled code have ids of their own, far above these.
    images: Vec<Image>,
    ids: FxHashMap<Key, ImageId>,
    released: Vec<ImageId>,
    rounds: u32,
}

impl Symbolizer {
    pub fn new(options: SearchOptions, features: &Features) -> Result<Self, Error> {
        if let Some(path) = options.symfs.clone().filter(|path| !path.is_dir()) {
            return Err(Error { flag: "--symfs", path, cause: "it is not a folder".into() });
        }
        Ok(Self {
            kernel: Kernel::new(&options, features)?,
            search: Search::new(options, features),
            arch: Architecture::from_name(
                features.arch.as_deref().unwrap_or(std::env::consts::ARCH),
            ),
            recorder_knows_python: false,
            jits: Jits::default(),
            images: vec![Image::Kernel],
            ids: FxHashMap::default(),
            released: Vec::new(),
            rounds: 0,
        })
    }

    /// A binary that was written after this is not the one that was recorded.
    pub fn set_recording_end(&mut self, time: SystemTime) {
        self.search.recording_end = Some(time);
    }

    /// Call it before anything is asked.
    pub fn set_archive(&mut self, archive: Archive) {
        self.search.archive = Some(archive);
    }

    /// The files that the answers so far came from, and their debug files.
    pub fn archive_members(&self) -> Vec<Member> {
        let of_image = |image: &Image| match image {
            Image::Kernel => self.kernel.members(&self.search).collect(),
            Image::Module(module) => Vec::from_iter(module.member(&self.search)),
            Image::User(image) => image.members(&self.search),
        };
        self.images.iter().flat_map(of_image).chain(self.jits.members()).collect()
    }

    pub fn add_machine_record(&mut self, record: &MachineRecord) {
        match record {
            MachineRecord::Session(session) => {
                self.search.identities.by_perfbee = true;
                self.search.maybe_this_boot = running::is_boot(session.boot_id.trim_end());
            }
            MachineRecord::KernelSymbols(symbols) => {
                self.kernel.add_recorded(symbols, &self.search)
            }
            MachineRecord::BuildId(entry) => self.search.identities.add_build_id(entry),
            MachineRecord::FileStamp(stamp) => self.search.identities.add_stamp(stamp),
            MachineRecord::FollowedJitFiles(files) => self.jits.add_files(files),
            MachineRecord::JitFiles { pid, name } => self.jits.add_files(&JitFiles {
                pid: *pid,
                name: name.clone(),
                ..JitFiles::default()
            }),
            MachineRecord::JitMapText(text) => self.jits.add_text(text),
            _ => {}
        }
    }

    /// For a live view, which would otherwise hold every binary that ever ran, and every complaint
    /// about one. Now and then it closes those that were not asked about since the time before.
    pub fn forget_history(&mut self) {
        self.rounds = (self.rounds + 1) % ROUNDS_PER_SWEEP;
        if self.rounds != 0 {
            return;
        }
        for image in &mut self.images {
            match image {
                Image::User(image) => image.sweep(),
                Image::Kernel | Image::Module(_) => {}
            }
        }
        self.jits.sweep();
        self.search.problems.forget_those_of_processes();
    }

    /// Frees the id of a binary that nothing maps or names any more. One that is still open may
    /// well run again, so it stays, and the answer is false.
    pub fn release(&mut self, id: ImageId) -> bool {
        let key = match self.images.get(id.0 as usize) {
            Some(Image::User(image)) => image.closed_file().cloned().map(Key::User),
            Some(_) => None,
            None => return !self.jits.has(id),
        };
        let Some(key) = key else { return false };
        self.released.extend(self.ids.remove(&key));
        true
    }

    fn id_of(&mut self, key: Key, new: impl FnOnce(&mut Search) -> Image) -> ImageId {
        *self.ids.entry(key).or_insert_with(|| {
            let image = new(&mut self.search);
            if let Some(id) = self.released.pop() {
                self.images[id.0 as usize] = image;
                return id;
            }
            self.images.push(image);
            ImageId(self.images.len() as u32 - 1)
        })
    }

    /// The image of an executable mapping of a file, the vDSO, the kernel or a module. The same file
    /// gives the same id, and is not opened until something is asked about it.
    pub fn image(&mut self, mmap: &Mmap<'_>) -> ImageId {
        let mut file = MappedFile::of(mmap);
        if mmap.in_kernel {
            let is_module =
                file.path.starts_with(b"[") || file.path.windows(3).any(|it| it == b".ko");
            if file.path.starts_with(search::KERNEL) || !is_module {
                self.kernel.add_mapping(mmap, &mut self.search);
                return KERNEL;
            }
            return self.id_of(Key::Module(file.clone(), mmap.start), |_| {
                Image::Module(Module::new(file, mmap))
            });
        }
        // A 32-bit process has another vDSO under the same name.
        if file.path == VDSO && self.arch.is_some() && mmap.start >> 32 == 0 {
            file.path = b"[vdso32]".to_vec();
        }
        let id = self.id_of(Key::User(file.clone()), |search| {
            search.identities.add_mapped(&file);
            Image::User(UserImage::new(file, mmap))
        });
        if let Image::User(image) = &mut self.images[id.0 as usize] {
            image.add_mapping(mmap);
        }
        id
    }

    /// The image for kernel addresses outside every mapping.
    pub fn kernel_image(&self) -> ImageId {
        KERNEL
    }

    /// The image of the code that a runtime had there, the pid of the process that compiled it, and
    /// an offset that keeps its meaning when the memory is reused. With `comm`, a miss is a notice.
    pub fn jit_code(&self, at: JitAddress, comm: Option<&str>) -> Option<(ImageId, u32, u64)> {
        self.jits.code_at(at, comm, &self.search)
    }

    pub fn symbol(&self, image: ImageId, offset: u64) -> Option<Symbol> {
        match self.images.get(image.0 as usize) {
            Some(Image::Kernel) => self.kernel.symbol(offset, &self.search),
            Some(Image::Module(module)) => module.symbol(offset, &self.kernel, &self.search),
            Some(Image::User(image)) => image.symbol(offset, &self.search),
            None => self.jits.image(image)?.symbol(offset),
        }
    }

    /// For code without a symbol: the function that its binary's unwind table has there, named by
    /// the binary and its start, as in `gzip+0x4a20`.
    pub fn stripped_function(&self, image: ImageId, offset: u64) -> Option<Symbol> {
        match self.images.get(image.0 as usize)? {
            Image::User(image) => image.stripped_function(offset, &self.search),
            _ => None,
        }
    }

    /// Inlined functions first and the real one last. Empty without debug information.
    pub fn source(&self, image: ImageId, offset: u64) -> Vec<SourceFrame> {
        let frames = match self.images.get(image.0 as usize) {
            Some(Image::Kernel) => self.kernel.source(offset, &self.search),
            Some(Image::Module(_)) => None,
            Some(Image::User(image)) => image.source(offset, &self.search),
            None => self.jits.image(image).and_then(|image| image.source(offset)),
        };
        frames.unwrap_or_default()
    }

    /// The address that objdump would show, and the machine code. For the kernel this may download
    /// a vmlinux, whose lines [`Symbolizer::source`] gives from then on.
    pub fn code(&self, image: ImageId, offset: u64, len: u64) -> Option<(u64, Vec<u8>)> {
        match self.images.get(image.0 as usize) {
            Some(Image::Kernel) => self.kernel.code(offset, len, &self.search),
            Some(Image::Module(_)) => None,
            Some(Image::User(image)) => image.code(offset, len, &self.search),
            None => self.jits.image(image)?.code(offset, len),
        }
    }

    pub fn build_id(&self, image: ImageId) -> Option<Vec<u8>> {
        let id = match self.images.get(image.0 as usize)? {
            Image::Kernel => Kernel::build_id(&self.search),
            Image::Module(module) => module.build_id(&self.search),
            Image::User(image) => image.build_id(&self.search),
        };
        Some(id?.to_vec())
    }

    /// That of the recorded machine, if perfbee knows it.
    pub fn architecture(&self) -> Option<Architecture> {
        self.arch
    }

    /// How to find the caller of the code at this offset, as [`unwind::Tables::code_at`] tells.
    #[inline]
    pub fn unwind_info(&self, image: ImageId, offset: u64, is_return: bool) -> Code<'_> {
        match self.images.get(image.0 as usize) {
            Some(Image::User(image)) => image.unwind_info(offset, is_return, &self.search),
            _ => Code::Missing,
        }
    }

    /// The same for an address that is in no binary.
    pub fn jit_unwind_info(&self, pid: u32, address: u64, time: u64) -> Code<'_> {
        let at = JitAddress { pid, address, time, is_shared: false };
        let stub = (self.arch == Some(Architecture::X86_64))
            .then(|| self.jits.python_stub(at, &self.search));
        stub.flatten().map_or(Code::Anonymous, Code::PythonStub)
    }

    /// Which symbols are missing among those asked for, why, and how to get them.
    pub fn notices(&self) -> Vec<Notice> {
        let (mut problems, mut pythons) = (self.jits.problems(&self.search), Vec::new());
        for image in &self.images {
            if let Image::User(image) = image {
                problems.extend(image.problems(&self.search));
                pythons.extend(image.python().filter(|_| !self.recorder_knows_python));
            }
        }
        // An interpreter runs no compiled code whose lack of names would show.
        if !pythons.iter().any(|(_, pid)| self.jits.any_names_python(*pid, &self.search)) {
            problems.extend(
                pythons.into_iter().map(|(name, _)| Problem::UnnamedPython.of_binary(&name)),
            );
        }
        self.search.problems.notices(problems)
    }
}
