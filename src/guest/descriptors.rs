//! Passes descriptors over a unix socket, along with a few bytes. Both ends use this file.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use tokio::io::Interest;
use tokio::net::UnixStream;

const MAX_DESCRIPTORS: usize = 4;
#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[impl AsFd]) -> io::Result<()> {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, FLAGS.0).map(drop)?)
}

/// Fails unless a single message fills `bytes` and carries exactly `N` descriptors.
pub fn receive<const N: usize>(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    let read = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, FLAGS.1)?.bytes;
    let descriptors: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(sent)) if read == bytes.len() => sent.collect(),
        _ => Vec::new(),
    };
    descriptors.try_into().map_err(|_| io::Error::other("the descriptors did not arrive"))
}

/// Waits for `N` descriptors that come with a single byte.
pub async fn receive_async<const N: usize>(socket: &UnixStream) -> io::Result<[OwnedFd; N]> {
    socket.async_io(Interest::READABLE, || receive(socket, &mut [0])).await
}
