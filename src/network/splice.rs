//! Moves a long download from one socket to another inside the kernel.

use std::io;

use tokio::net::TcpStream;

/// Few connections carry more, so few take a pipe.
pub(super) const WORTH_SPLICING: u64 = 4 << 20;

/// Moves up to `limit` bytes, and says how many. It moves none if it cannot begin.
#[cfg(target_os = "linux")]
pub(super) async fn carry(from: &TcpStream, to: &TcpStream, limit: u64) -> io::Result<u64> {
    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
    use tokio::io::Interest;

    const PIPE_BYTES: usize = 512 << 10;

    let Ok((outlet, inlet)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else {
        return Ok(0);
    };
    // A small pipe is only slower.
    _ = fcntl_setpipe_size(&inlet, PIPE_BYTES);
    let mut moved = 0;
    while moved < limit {
        let wanted = (limit - moved).min(PIPE_BYTES as u64) as usize;
        let fill = || Ok(splice(from, None, &inlet, None, wanted, SpliceFlags::NONBLOCK)?);
        let mut held @ 1.. = from.async_io(Interest::READABLE, fill).await? else { break };
        moved += held as u64;
        while held > 0 {
            let drain = || Ok(splice(&outlet, None, to, None, held, SpliceFlags::NONBLOCK)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
    Ok(moved)
}

#[cfg(not(target_os = "linux"))]
pub(super) async fn carry(_: &TcpStream, _: &TcpStream, _: u64) -> io::Result<u64> {
    Ok(0)
}
