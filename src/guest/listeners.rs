//! Reads from `/proc` which TCP ports listen, and which process has each. Both ends use this file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::IpAddr;

const LISTENING: &str = "0A";

/// A socket that answers at `localhost`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Listening {
    pub port: u16,
    pub inode: u64,
    pub user: u32,
}

/// Those of this process's network namespace.
pub fn on_localhost() -> Vec<Listening> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    let rows = tables.flat_map(|table| {
        let rows = BufReader::new(table).lines().map_while(Result::ok).skip(1);
        // The kernel lists the listeners first, and may have thousands of connections after them.
        rows.take_while(|row| row.split_whitespace().nth(3) == Some(LISTENING))
    });
    rows.filter_map(|row| parse(&row)).collect()
}

fn parse(row: &str) -> Option<Listening> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let (address, port) = fields.get(1)?.split_once(':')?;
    // An address is written as 32-bit words, each in the machine's byte order.
    let word = |at| u32::from_str_radix(address.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    let (port, inode) = (u16::from_str_radix(port, 16).ok()?, fields.get(9)?.parse().ok()?);
    is_localhost(address).then_some(Listening { port, inode, user: fields[7].parse().ok()? })
}

/// Whether it is `localhost`, or stands for every address of the machine.
pub fn is_localhost(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => matches!(address.octets(), [127, 0, 0, 1] | [0, 0, 0, 0]),
        IpAddr::V6(address) => address.is_loopback() || address.is_unspecified(),
    }
}

impl Listening {
    /// The id of a process that has the socket, among those whose descriptors we may see.
    pub fn owner(&self) -> Option<u32> {
        let link = format!("socket:[{}]", self.inode);
        let entries = |folder: String| fs::read_dir(folder).into_iter().flatten().flatten();
        let mut ids =
            entries("/proc".into()).filter_map(|it| it.file_name().to_str()?.parse().ok());
        ids.find(|id| {
            let mut descriptors = entries(format!("/proc/{id}/fd"));
            descriptors.any(|it| fs::read_link(it.path()).is_ok_and(|to| *to.as_os_str() == *link))
        })
    }
}

/// The file name of a process's program. The process's own name is often that of a thread.
pub fn program_of(process: u32) -> Option<String> {
    let path = fs::read_link(format!("/proc/{process}/exe")).ok()?;
    Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
}
