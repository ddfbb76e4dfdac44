//! The finished recording, in each form that a reader takes.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use perfdata::{Event, Features, Reader, Writer};

use crate::recording::Synthetic;

type Start = fn(File, Vec<Event>, &Features) -> io::Result<Writer>;

impl Synthetic {
    pub fn save(&self, path: impl AsRef<Path>) {
        self.write(Writer::file, File::create(path).unwrap());
    }

    pub fn as_file(&self) -> Vec<u8> {
        self.bytes(Writer::file)
    }

    pub fn as_pipe(&self) -> Vec<u8> {
        self.bytes(Writer::pipe)
    }

    pub fn reader(&self) -> Reader {
        Reader::file(Cursor::new(self.as_file())).unwrap()
    }

    /// Takes out the records so far, for a test that puts them back in another order.
    pub fn take_records(&mut self) -> Vec<u8> {
        let taken = self.records.as_bytes().to_vec();
        self.records.clear();
        taken
    }

    fn bytes(&self, start: Start) -> Vec<u8> {
        let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
        self.write(start, file.try_clone().unwrap());
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    }

    fn write(&self, start: Start, file: File) {
        let mut writer = start(file, self.events.clone(), &self.features).unwrap();
        writer.write(self.records.as_bytes()).unwrap();
        writer.finish(&self.features).unwrap();
    }
}
