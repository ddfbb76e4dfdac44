//! Reads a pcap or pcapng file, as often as is needed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};

use crate::sys::Cause;

/// Small, since reading pushes the program's data out of the caches. It grows for a larger block.
const BUFFER: usize = 1 << 17;
const LARGEST_BLOCK: usize = 16 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];
/// pcap with microseconds, with nanoseconds and with longer headers, and pcapng.
const MAGICS: [u32; 4] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34, 0x0a0d_0d0a];

pub struct Captured<'a> {
    pub link: Linktype,
    pub data: &'a [u8],
    /// On the wire.
    pub length: usize,
}

pub struct CaptureFile {
    pub name: String,
    file: File,
}

impl CaptureFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, Cause> {
        let name = path.display().to_string();
        let file = File::open(if name == "-" { Path::new("/dev/stdin") } else { path });
        match file.and_then(rereadable) {
            Ok(Some(file)) => Ok(Self { name, file }),
            Ok(None) => Err(Cause::new(
                format!("{name} is not a pcap or pcapng file"),
                "`tcpdump -w FILE` writes one",
            )),
            Err(error) => Err(Cause::without_fix(format!("cannot read {name}: {error}"))),
        }
    }

    /// Visits packets for as long as `visit` returns true. Returns whether the file ended within one.
    pub fn read(
        &self,
        mut visit: impl FnMut(Captured<'_>) -> Result<bool, Cause>,
    ) -> Result<bool, Cause> {
        let damaged = |at| {
            let text = format!("{} is damaged at byte {at}", self.name);
            Cause::new(text, "`editcap` copies the packets before that")
        };
        (&self.file).rewind().map_err(|_| damaged(0))?;
        let mut reader = pcap_parser::create_reader(BUFFER, &self.file).map_err(|_| damaged(0))?;
        let (mut links, mut buffer) = (Vec::<(Linktype, usize)>::new(), BUFFER);
        loop {
            let at = reader.consumed();
            let (size, block) = match reader.next() {
                Ok(next) => next,
                Err(PcapError::Eof) => return Ok(false),
                Err(PcapError::UnexpectedEof) => return Ok(true),
                Err(PcapError::Incomplete(_)) => {
                    reader.refill().map_err(|_| damaged(at))?;
                    continue;
                }
                Err(PcapError::BufferTooSmall) if buffer < LARGEST_BLOCK => {
                    buffer *= 2;
                    reader.grow(buffer);
                    continue;
                }
                Err(_) => return Err(damaged(at)),
            };
            let packet = match &block {
                PcapBlockOwned::Legacy(it) => Some((0, it.data, it.origlen)),
                PcapBlockOwned::NG(Block::EnhancedPacket(it)) => {
                    Some((it.if_id, it.packet_data(), it.origlen))
                }
                PcapBlockOwned::NG(Block::SimplePacket(it)) => {
                    // It does not say where its padding starts.
                    let limit = links.first().map(|link| link.1).filter(|&limit| limit > 0);
                    let data = it.packet_data();
                    Some((0, limit.and_then(|limit| data.get(..limit)).unwrap_or(data), it.origlen))
                }
                // The upper bits tell of a checksum at the frames' ends.
                PcapBlockOwned::LegacyHeader(it) => {
                    links.push((Linktype(it.network.0 & 0xffff), 0));
                    None
                }
                PcapBlockOwned::NG(Block::InterfaceDescription(it)) => {
                    links.push((it.linktype, it.snaplen as usize));
                    None
                }
                PcapBlockOwned::NG(Block::SectionHeader(_)) => {
                    links.clear();
                    None
                }
                PcapBlockOwned::NG(_) => None,
            };
            if let Some((interface, data, length)) = packet {
                let link = links.get(interface as usize).ok_or_else(|| damaged(at))?.0;
                if !visit(Captured { link, data, length: length as usize })? {
                    return Ok(false);
                }
            }
            reader.consume_noshift(size);
        }
    }
}

/// A pipe or a compressed file is copied to a file with no name. `None` if it is no capture.
fn rereadable(file: File) -> io::Result<Option<File>> {
    let mut start = BufReader::new(&file);
    let is_compressed = start.fill_buf()?.starts_with(&GZIP);
    let mut input: Box<dyn Read> =
        if is_compressed { Box::new(MultiGzDecoder::new(start)) } else { Box::new(start) };
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    if !MAGICS.iter().any(|it| magic == it.to_le_bytes() || magic == it.to_be_bytes()) {
        return Ok(None);
    }
    if !is_compressed && file.metadata()?.is_file() {
        return file.try_clone().map(Some);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut magic.chain(input), &mut copy)?;
    Ok(Some(copy))
}
