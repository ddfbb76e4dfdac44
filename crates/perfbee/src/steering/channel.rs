//! `--control`: perf's commands, and its acknowledgements.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use capture::record::{Control, Order};
use capture::target::inherited_descriptor;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};

use crate::output;
use crate::values::text;

const FORMS: &str = "expected fifo:CTL[,ACK] or fd:CTL[,ACK]";
/// perf sends the NUL too, and programs read all five bytes.
const ACK: &[u8] = b"ack\n\0";
const LONGEST_COMMAND: usize = 256;

/// Where commands come from, and then where acknowledgements go, if anywhere.
#[derive(Clone)]
pub enum Ends {
    Fifos(Vec<String>),
    Descriptors(Vec<i32>),
}

impl Ends {
    pub fn parse(typed: &str) -> Result<Self, &'static str> {
        let (kind, ends) = text::trim(typed).split_once(':').ok_or(FORMS)?;
        let ends: Vec<_> = ends.splitn(2, ',').map(text::trim).collect();
        let number = |end: &str| end.parse().ok().filter(|&number| number >= 0).ok_or(FORMS);
        match kind {
            _ if ends.contains(&"") => Err(FORMS),
            _ if ends.get(1) == ends.first() && kind == "fifo" => Err("CTL and ACK must differ"),
            "fifo" => Ok(Self::Fifos(ends.into_iter().map(Into::into).collect())),
            "fd" => ends.into_iter().map(number).collect::<Result<_, _>>().map(Self::Descriptors),
            _ => Err(FORMS),
        }
    }
}

pub struct Channel {
    commands: File,
    acks: Option<Arc<File>>,
}

impl Channel {
    pub fn open(ends: &Ends) -> Result<Self> {
        let files: Result<Vec<_>> = match ends {
            Ends::Fifos(paths) => paths.iter().map(|path| open_fifo(path)).collect(),
            Ends::Descriptors(numbers) => take_descriptors(numbers),
        };
        let mut files = files.context("--control")?.into_iter();
        Ok(Self { commands: files.next().context(FORMS)?, acks: files.next().map(Arc::new) })
    }

    /// Passes commands on until their writer closes its end. `evlist` prints `events`.
    pub fn serve(self, control: &Control, events: Vec<String>) -> io::Result<()> {
        let control = control.clone();
        let serve = move || {
            let mut line = Vec::new();
            while let Some(byte) = self.next_byte() {
                if matches!(byte, b'\n' | 0) {
                    self.obey(&std::mem::take(&mut line), &control, &events);
                } else if line.len() < LONGEST_COMMAND {
                    line.push(byte);
                }
            }
            self.obey(&line, &control, &events);
        };
        std::thread::Builder::new().name("perfbee-control".into()).spawn(serve).map(drop)
    }

    /// One at a time, so that what follows `stop` is left for the next reader.
    fn next_byte(&self) -> Option<u8> {
        let mut byte = [0];
        loop {
            let _ = poll(&mut [PollFd::new(&self.commands, PollFlags::IN)], None);
            match (&self.commands).read(&mut byte).map_err(|error| error.kind()) {
                Ok(1) => return Some(byte[0]),
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return None,
            }
        }
    }

    /// As in perf, a command that is not carried out gets no acknowledgement.
    fn obey(&self, line: &[u8], control: &Control, events: &[String]) {
        let line = String::from_utf8_lossy(line);
        let command = text::trim(&line).to_owned();
        let order = match &*command {
            "" => return,
            "enable" => Order::Enable,
            "disable" => Order::Disable,
            "snapshot" => Order::Snapshot,
            "ping" => Order::Ping,
            "stop" => Order::Stop,
            "evlist" => {
                let names = events.iter().map(|name| perfdata::text::printable(name));
                names.for_each(|name| drop(writeln!(io::stderr(), "{name}")));
                Order::Ping
            }
            _ => {
                return output::warn(format!(
                    "--control does not support `{command}`; it takes enable, disable, snapshot, \
                     evlist, ping and stop, each alone on its line"
                ));
            }
        };
        let acks = self.acks.clone();
        control.ask(order, move |done| match done {
            Ok(()) => acks.iter().for_each(|acks| acknowledge(acks)),
            Err(why) => output::warn(format!("--control: cannot {command}: {why}")),
        });
        if order == Order::Stop {
            loop {
                std::thread::park();
            }
        }
    }
}

/// A channel that nobody empties must not hold up the measuring.
fn acknowledge(mut acks: &File) {
    if poll(&mut [PollFd::new(acks, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
        let _ = acks.write_all(ACK);
    }
}

/// For writing too, so that it waits for no peer, and outlasts each that comes and goes.
fn open_fifo(path: &str) -> Result<File> {
    let context = || format!("cannot open {path}");
    let pinned = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let pinned = File::from(pinned.with_context(|| context() + "; make it with mkfifo")?);
    ensure!(pinned.metadata()?.file_type().is_fifo(), "{path} is no FIFO; make one with mkfifo");
    let mut options = File::options();
    options.read(true).write(true).open(binary::path_of_descriptor(&pinned)).with_context(context)
}

fn take_descriptors(numbers: &[i32]) -> Result<Vec<File>> {
    let take = |(&number, wrong_mode): (&i32, OFlags)| {
        let Ok(taken) = inherited_descriptor(number) else {
            bail!("descriptor {number} is not open")
        };
        let what = if wrong_mode == OFlags::WRONLY { "reading" } else { "writing" };
        let mode = rustix::fs::fcntl_getfl(&taken)? & OFlags::RWMODE;
        ensure!(mode != wrong_mode, "descriptor {number} is not open for {what}");
        Ok(File::from(taken))
    };
    let ends = || numbers.iter().zip([OFlags::WRONLY, OFlags::RDONLY]);
    // Each is tried alone first, since the copy of one could take the number of the other.
    ends().try_for_each(|end| take(end).map(drop))?;
    ends().map(take).collect()
}
