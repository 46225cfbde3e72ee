//! Stands in for ssh when git calls it. The host runs the user's own ssh, if the gate agrees.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};

use crate::bridge::pump;
use crate::messages::{SshFrame, SshRequest};

pub fn run(address: &str, arguments: &[impl ToString]) -> io::Result<()> {
    let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
    // Git tries `-G` to learn whether a program takes the options of OpenSSH.
    if arguments.iter().any(|argument| argument == "-G") {
        return Ok(());
    }
    let mut from_host = TcpStream::connect(address)?;
    from_host.set_nodelay(true)?;
    let mut to_host = from_host.try_clone()?;
    let wants_version_2 = std::env::var("GIT_PROTOCOL").is_ok_and(|it| it == "version=2");
    let request = serde_json::to_string(&SshRequest { arguments, wants_version_2 })?;
    to_host.write_all(format!("{request}\n").as_bytes())?;
    std::thread::spawn(move || {
        _ = pump(&mut io::stdin(), &mut to_host);
        to_host.shutdown(Shutdown::Write)
    });
    loop {
        let mut head = [0; 5];
        from_host.read_exact(&mut head)?;
        let [kind, number @ ..] = head;
        let number = u32::from_be_bytes(number);
        let mut payload = (&from_host).take(number.into());
        match kind {
            SshFrame::STDOUT => pump(&mut payload, &mut io::stdout())?,
            SshFrame::STDERR => pump(&mut payload, &mut io::stderr())?,
            SshFrame::EXIT => std::process::exit(number.cast_signed()),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
