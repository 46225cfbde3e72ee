//! A company's proxy on loopback that plays every server itself, so nothing leaves this machine.

use std::io::{Read, Write};

use super::{Server, World};

/// Each server speaks first, with its host and port. Once the client has closed its half of the
/// connection, it sends back all that it got.
pub fn greeter(world: &mut World) -> Server {
    let proxy = Server::raw(|request, client| {
        if request.target.starts_with("missing.") {
            return client.write_all(b"HTTP/1.1 503 No such host\r\ncontent-length: 0\r\n\r\n");
        }
        write!(client, "HTTP/1.1 200 OK\r\n\r\n{}\n", request.target)?;
        let mut got = Vec::new();
        client.read_to_end(&mut got)?;
        client.write_all(&got)
    });
    world.set("HTTPS_PROXY", proxy.url());
    proxy
}
