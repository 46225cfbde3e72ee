//! Moves a long download from one socket to another inside the kernel.

use std::io;

use tokio::net::TcpStream;

/// Splicing starts at this size. Few connections carry more, so few need a pipe.
pub(super) const MIN_SPLICE_BYTES: u64 = 4 << 20;

/// Moves up to `limit` bytes, and returns how many. Returns 0 if it cannot create a pipe.
#[cfg(target_os = "linux")]
pub(super) async fn transfer(from: &TcpStream, to: &TcpStream, limit: u64) -> io::Result<u64> {
    use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
    use tokio::io::Interest;

    const PIPE_BYTES: usize = 512 << 10;

    let Ok((pipe_out, pipe_in)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else {
        return Ok(0);
    };
    // If this fails, the smaller pipe is only slower.
    _ = fcntl_setpipe_size(&pipe_in, PIPE_BYTES);
    let mut moved = 0;
    while moved < limit {
        let wanted = (limit - moved).min(PIPE_BYTES as u64) as usize;
        let fill = || Ok(splice(from, None, &pipe_in, None, wanted, SpliceFlags::NONBLOCK)?);
        let mut held @ 1.. = from.async_io(Interest::READABLE, fill).await? else { break };
        moved += held as u64;
        while held > 0 {
            let drain = || Ok(splice(&pipe_out, None, to, None, held, SpliceFlags::NONBLOCK)?);
            held -= to.async_io(Interest::WRITABLE, drain).await?;
        }
    }
    Ok(moved)
}

#[cfg(not(target_os = "linux"))]
pub(super) async fn transfer(_: &TcpStream, _: &TcpStream, _: u64) -> io::Result<u64> {
    Ok(0)
}
