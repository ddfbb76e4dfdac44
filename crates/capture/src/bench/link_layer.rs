//! Makes an Ethernet frame of a captured packet, which is all that a test run takes.

use pcap_parser::Linktype;

pub const ETHERNET_HEADER: usize = 14;
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xdd];
/// 802.1Q and 802.1ad.
const VLAN_TYPES: [[u8; 2]; 2] = [[0x81, 0x00], [0x88, 0xa8]];
/// The number that most systems give raw IP, and that some tools write in place of 101.
const SYSTEM_RAW: Linktype = Linktype(12);
/// The kinds of device whose protocol field is no Ethernet type: frame relay, radio and netlink.
const FOREIGN_DEVICES: [u16; 3] = [770, 803, 824];

pub enum Unusable {
    TooShort,
    OtherLink,
}

/// The header that the packet lacks, and the part of it that follows that header.
pub fn as_ethernet(
    link: Linktype,
    data: &[u8],
) -> Result<(Option<[u8; ETHERNET_HEADER]>, &[u8]), Unusable> {
    let split = |at| data.split_at_checked(at).ok_or(Unusable::TooShort);
    let (header, payload) = match link {
        Linktype::ETHERNET => return Ok((None, data)),
        Linktype::LINUX_SLL => {
            let (it, payload) = split(16)?;
            (cooked(it[1], [it[2], it[3]], &it[6..12], [it[14], it[15]])?, payload)
        }
        Linktype::LINUX_SLL2 => {
            let (it, payload) = split(20)?;
            (cooked(it[10], [it[8], it[9]], &it[12..18], [it[0], it[1]])?, payload)
        }
        Linktype::RAW | SYSTEM_RAW | Linktype::IPV4 | Linktype::IPV6 => (of_ip(data)?, data),
        Linktype::NULL | Linktype::LOOP => split(4).and_then(|it| Ok((of_ip(it.1)?, it.1)))?,
        _ => return Err(Unusable::OtherLink),
    };
    Ok((Some(header), payload))
}

/// Takes the outer VLAN tag out of the frame at `start`, if it has one.
pub fn untag(bytes: &mut Vec<u8>, start: usize) -> bool {
    let is_tagged = bytes.len() >= start + ETHERNET_HEADER + 4
        && VLAN_TYPES.contains(&type_of(&bytes[start..]));
    if is_tagged {
        bytes.drain(start + 12..start + 16);
    }
    is_tagged
}

pub fn type_of(frame: &[u8]) -> [u8; 2] {
    [frame[12], frame[13]]
}

/// `-i any` keeps the sender's address, and of the receiver's only its kind.
fn cooked(
    direction: u8,
    device: [u8; 2],
    source: &[u8],
    protocol: [u8; 2],
) -> Result<[u8; ETHERNET_HEADER], Unusable> {
    if FOREIGN_DEVICES.contains(&u16::from_be_bytes(device)) {
        return Err(Unusable::OtherLink);
    }
    let mut header = with_type(protocol);
    match direction {
        libc::PACKET_BROADCAST => header[..6].fill(0xff),
        libc::PACKET_MULTICAST => header[0] = 1,
        _ => {}
    }
    header[6..12].copy_from_slice(source);
    Ok(header)
}

fn of_ip(packet: &[u8]) -> Result<[u8; ETHERNET_HEADER], Unusable> {
    let version = packet.first().ok_or(Unusable::TooShort)? >> 4;
    Ok(with_type(if version == 6 { IPV6 } else { IPV4 }))
}

pub fn with_type(protocol: [u8; 2]) -> [u8; ETHERNET_HEADER] {
    let mut header = [0; ETHERNET_HEADER];
    header[12..].copy_from_slice(&protocol);
    header
}
