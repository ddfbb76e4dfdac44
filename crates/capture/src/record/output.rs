//! Where the recorder's records go.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::SyncSender;

use perfdata::{Event, Features, Writer};

use super::history::{Files, History, Series, Snapshot, Switch};

pub enum Output {
    /// A new, empty file.
    File(File),
    Pipe(Box<dyn Write + Send>),
    /// Only the last `bytes` are kept, and handed over on request and at the end. The sources must
    /// have been made for a live recording.
    Recent {
        bytes: usize,
        snapshots: SyncSender<Snapshot>,
    },
    /// One file after another. The sources must have been made for a live recording.
    Series {
        first: File,
        files: Files,
        switch: Switch,
    },
}

pub(super) enum OutputWriter {
    Stream(Box<Writer>),
    Recent(Box<History>, SyncSender<Snapshot>),
    Series(Box<Series>),
}

impl OutputWriter {
    pub fn open(
        output: Output,
        events: Vec<Event>,
        tracking: usize,
        features: &Features,
    ) -> io::Result<Self> {
        Ok(match output {
            Output::File(file) => Self::Stream(Writer::file(file, events, features)?.into()),
            Output::Pipe(pipe) => Self::Stream(Writer::pipe(pipe, events, features)?.into()),
            Output::Recent { bytes, snapshots } => {
                Self::Recent(History::new(bytes, events, tracking).into(), snapshots)
            }
            Output::Series { first, files, switch } => {
                Self::Series(Series::new(first, files, switch, events, tracking, features)?.into())
            }
        })
    }

    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(writer) => writer.write(records)?,
            Self::Recent(history, _) => history.write(records),
            Self::Series(series) => series.write(records)?,
        }
        Ok(())
    }

    pub fn finish_round(&mut self, now: u64) -> io::Result<()> {
        match self {
            Self::Stream(writer) => writer.finish_round()?,
            Self::Recent(history, _) => history.finish_round(now),
            Self::Series(series) => series.finish_round(now)?,
        }
        Ok(())
    }

    pub fn checkpoint(&mut self) -> io::Result<()> {
        match self {
            Self::Stream(writer) => writer.checkpoint(),
            Self::Recent(..) => Ok(()),
            Self::Series(series) => series.checkpoint(),
        }
    }

    pub fn series(&mut self) -> Option<&mut Series> {
        if let Self::Series(series) = self { Some(series) } else { None }
    }

    /// Returns `false` if the receiver is still busy with an earlier one.
    pub fn offer_snapshot(&self, features: &Features, now: u64) -> bool {
        let Self::Recent(history, snapshots) = self else { return true };
        snapshots.try_send(history.snapshot(features, now, false)).is_ok()
    }

    /// Returns the bytes written.
    pub fn finish(self, features: &Features, stopped: u64) -> io::Result<u64> {
        match self {
            Self::Stream(writer) => writer.finish(features),
            Self::Series(series) => series.finish(features),
            Self::Recent(history, snapshots) => {
                let sent = snapshots.send(history.snapshot(features, stopped, true));
                sent.map(|()| 0)
                    .map_err(|_| io::Error::other("the thread that writes it has ended"))
            }
        }
    }
}
