//! Stands in for a program on the host: it joins stdin and stdout to a port of the box's loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

/// The host reads `first_line` to learn which program the bridge stands in for.
pub fn run(address: &str, first_line: &str) -> io::Result<()> {
    let mut from_host = TcpStream::connect(address)?;
    from_host.set_nodelay(true)?;
    let mut to_host = from_host.try_clone()?;
    writeln!(to_host, "{first_line}")?;
    std::thread::spawn(move || {
        _ = pump(&mut io::stdin(), &mut to_host);
        to_host.shutdown(Shutdown::Write)
    });
    pump(&mut from_host, &mut io::stdout())
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for the socket.
pub fn pump(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let read @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..read])?;
        to.flush()?;
    }
    Ok(())
}
