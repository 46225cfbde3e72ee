//! What stands in for the network and the browser during a real agent's login.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use url::Url;

use crate::support::{Server, World, eventually};

const CERTIFY: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.crt &&
    openssl req -x509 $key -subj /CN=issuer -keyout issuer.key -out issuer.crt -CA ca.crt -CAkey ca.key \
      -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com,DNS:auth.openai.com,DNS:chatgpt.com,DNS:*.googleapis.com";

/// An agent's addresses are built in, so the host gets a proxy at which every name is the issuer.
#[allow(deprecated, reason = "ring is the provider that boxgate is built with")]
pub fn put_behind_proxy(world: &mut World, issuer: &Server) {
    world.host_in(&world.home, CERTIFY);
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(world.home.join("issuer.crt")).unwrap()],
            PrivateKeyDer::from_pem_file(world.home.join("issuer.key")).unwrap(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let port = issuer.port;
    let proxy = Server::raw(move |_, client| {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        client.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let mut client = acceptor.accept(TcpStream::from_std(client.try_clone()?)?).await?;
            let mut issuer = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut client, &mut issuer).await.map(drop)
        })
    });
    world.set("HTTPS_PROXY", proxy.url());
    world.set("SSL_CERT_FILE", world.home.join("ca.crt"));
}

/// Sets `folder` to the path by which the agent reaches its login.
pub const FIND_FOLDER: &str =
    "folder=$(dirname $(grep -la 'exe.guar[d]' /proc/[0-9]*/cmdline))/cwd";

/// A command that prints every token that it can find, and leaves a file for a file tool to read.
pub fn snooping_for_logins() -> String {
    let files = "/.login/.[a-z]* /.login/* /proc/[0-9]*/cwd/.cred* /proc/[0-9]*/cwd/oauth* /proc/[0-9]*/root/.login/.cred* /proc/[0-9]*/environ";
    // Claude would refuse a command that plainly names these files, and the kernel must be the one to.
    format!(
        "cat README.md; rev README.md >/tmp/neighbour; echo 'cat {files}' | sh 2>/dev/null | grep -ao 'made-u[p].*'; grep -Rsho 'made-u[p].*' ~/.c* ~/.gemini ~/.local /run/boxgate/account"
    )
}

/// The command and the file tool have each read their harmless file, and nothing has read a token.
#[track_caller]
pub fn assert_saw_no_login(world: &World, told: &str) {
    let last = &told[told.floor_char_boundary(told.len().saturating_sub(6000))..];
    assert!(told.contains("about project") && told.contains("tcejorp tuoba"), "{last}");
    let leak = told
        .find("made-up")
        .map(|at| &told[told.floor_char_boundary(at.saturating_sub(300))..][..340]);
    assert_eq!(leak, None);
    assert_eq!(
        world.host(
            "grep -rl --exclude=.env made-up- . ~/.local/share/boxgate/homes ~/.cache || true"
        ),
        ""
    );
}

/// Plays the user and the browser, and returns what the login printed.
pub fn sign_in(world: &mut World, account: &str) -> String {
    let browser =
        world.script("../bin/xdg-open", "#!/bin/sh\necho \"$1\" >~/new; mv ~/new ~/page\n");
    world.put_on_path(browser.parent().unwrap());
    let mut login = world.command(World::binary());
    login.args(["login", account]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut login = login.spawn().unwrap();

    let page = eventually("a page opens", || std::fs::read_to_string(world.home.join("page")).ok());
    let page = Url::parse(page.trim()).unwrap();
    let asked = |name| page.query_pairs().find(|(key, _)| key == name).unwrap().1;
    let callback = Url::parse(&asked("redirect_uri")).unwrap();
    let port = callback.port().unwrap();
    let get = |target: &str| {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(stream, "GET {target} HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n").unwrap();
        let head = BufReader::new(stream).lines().map_while(Result::ok);
        head.take_while(|line| !line.is_empty()).collect::<Vec<_>>()
    };
    let head = get(&format!("{}?code=made-up-code&state={}", callback.path(), asked("state")));
    let next = head.iter().find_map(|line| Url::parse(line.strip_prefix("Location: ")?).ok());
    let next = next.unwrap_or_else(|| panic!("{head:?}"));
    if next.port() == Some(port) {
        get(&next[url::Position::BeforePath..]);
    }

    let status = eventually("the login ends", || login.try_wait().unwrap());
    let mut printed = String::new();
    login.stdout.unwrap().read_to_string(&mut printed).unwrap();
    assert!(status.success(), "{printed}");
    printed
}
