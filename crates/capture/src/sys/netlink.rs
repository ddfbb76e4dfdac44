//! Netlink sockets, for the kernel's list of devices and its news of CPUs.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// Opens a socket in this thread's network namespace, subscribed to the `groups`.
pub fn socket(protocol: i32, flags: i32, groups: u32) -> io::Result<OwnedFd> {
    let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | flags;
    // SAFETY: the descriptor is new, all zeros is a valid address, and `bind` gets its true size.
    unsafe {
        let fd = libc::socket(libc::AF_NETLINK, kind, protocol);
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        let fd = OwnedFd::from_raw_fd(fd);
        let mut address: libc::sockaddr_nl = std::mem::zeroed();
        (address.nl_family, address.nl_groups) = (libc::AF_NETLINK as u16, groups);
        if libc::bind(fd.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32) < 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(fd)
    }
}

const HEADER: usize = 16;

/// Asks for a dump, and calls `each` with the body of every message of the answer.
pub fn dump(
    socket: &OwnedFd,
    kind: u16,
    body: &[u8],
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut request = ((HEADER + body.len()) as u32).to_ne_bytes().to_vec();
    request.extend(kind.to_ne_bytes());
    request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request.resize(HEADER, 0);
    request.extend(body);
    rustix::io::write(socket, &request)?;
    let mut buffer = vec![0; 64 << 10];
    loop {
        let len = rustix::io::retry_on_intr(|| rustix::io::read(socket, &mut buffer))?;
        let mut rest = &buffer[..len];
        while let Some(header) = rest.first_chunk::<HEADER>() {
            let size = number(header).unwrap_or(0) as usize;
            let kind = i32::from(u16::from_ne_bytes([header[4], header[5]]));
            match rest.get(HEADER..size) {
                Some(body) if kind != libc::NLMSG_DONE && kind != libc::NLMSG_ERROR => each(body),
                _ => return Ok(()),
            }
            rest = rest.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// The value of the attribute of this kind, in a run of attributes.
pub fn attribute(mut run: &[u8], wanted: u16) -> Option<&[u8]> {
    const KIND_MASK: u16 = 0x3fff;
    loop {
        let &[a, b, c, d] = run.first_chunk()?;
        let size = usize::from(u16::from_ne_bytes([a, b]));
        let value = run.get(4..size)?;
        if u16::from_ne_bytes([c, d]) & KIND_MASK == wanted {
            return Some(value);
        }
        run = run.get(size.next_multiple_of(4)..)?;
    }
}

pub fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}
