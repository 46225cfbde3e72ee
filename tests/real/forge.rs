//! Gitea as a company's forge: at `https://forge.example`, with a certificate of the company's own,
//! behind the company's proxy. It also has Git LFS, and an ssh server.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use crate::gitea::Gitea;
use crate::sshd::new_key;
use crate::support::{Server, World, free_port};

pub const FORGE: &str = "https://forge.example";
/// A private repository that the user `bot` may write.
pub const APP: &str = "https://forge.example/owner/app";

pub struct Forge {
    pub gitea: Gitea,
    pub proxy: Server,
    pub ssh_port: u16,
    /// The line for `known_hosts`.
    pub ssh_host_key: String,
    authority: String,
}

impl Forge {
    pub fn start() -> Self {
        let (mut world, port, ssh_port) = (World::new(), free_port(), free_port());
        let proxy = Server::raw(move |request, client| {
            assert_eq!((&*request.method, &*request.target), ("CONNECT", "forge.example:443"));
            let mut server = TcpStream::connect(("127.0.0.1", port))?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
            std::thread::spawn(move || {
                (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write))
            });
            std::io::copy(&mut server, client)?;
            client.shutdown(Shutdown::Both)
        });
        let [authority, certificate, key] = certificates();
        world.set("https_proxy", proxy.url());
        world.set("CURL_CA_BUNDLE", world.write("../authority.pem", &authority));
        let ssh_host_key = format!("[127.0.0.1]:{ssh_port} {}", new_key(&world, "~/host"));
        let server = format!(
            "PROTOCOL = https\nCERT_FILE = {}\nKEY_FILE = {}\nLFS_START_SERVER = true\n\
             START_SSH_SERVER = true\nBUILTIN_SSH_SERVER_USER = git\nSSH_LISTEN_HOST = 127.0.0.1\n\
             SSH_PORT = {ssh_port}\nSSH_SERVER_HOST_KEYS = {}/host",
            world.write("../certificate.pem", &certificate).display(),
            world.write("../key.pem", &key).display(),
            world.home.display()
        );
        let gitea = Gitea::serving(world, port, FORGE, &server);
        Self { gitea, proxy, ssh_port, ssh_host_key, authority }
    }

    /// Gives the user's git the proxy and the authority, for this forge alone.
    pub fn make_reachable(&self, world: &World) {
        world.write("../company.pem", &self.authority);
        let proxy = self.proxy.url();
        world.host(&format!(
            "git config --global http.{FORGE}.sslCAInfo ~/company.pem && git config --global http.{FORGE}.proxy {proxy}"
        ));
    }

    /// Also gives it the token of `bot`, in git's own store.
    pub fn sign_in(&self, world: &World) {
        self.make_reachable(world);
        let token = &self.gitea.bots_token;
        world.write("../.git-credentials", &format!("https://bot:{token}@forge.example\n"));
        world.host("git config --global credential.helper store");
    }

    /// The token, and how it stands in a header.
    pub fn secrets(&self) -> [String; 2] {
        let token = &self.gitea.bots_token;
        [token.clone(), BASE64_STANDARD.encode(format!("bot:{token}"))]
    }

    /// Searches `seen`, the audit log, and all that a box can read of its project, home and settings.
    #[track_caller]
    pub fn assert_token_is_unseen(&self, world: &World, seen: &str) {
        let files = "find . ~ /etc/git* /run/boxgate -type f -size -1000k -exec cat {} +";
        let line = format!("{files}; git config --list; cat /proc/[0-9]*/environ; true");
        let all = format!("{seen}{}{:?}", world.in_box(&line).ok(), world.audit());
        assert!(all.contains("test@example.invalid") && all.contains("git.fetch"));
        assert!(!self.secrets().iter().any(|secret| all.contains(secret)));
    }
}

/// The authority's certificate, the forge's, and the forge's key.
fn certificates() -> [String; 3] {
    let pem = |label: &str, der: &[u8]| {
        let lines: String = der.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n").collect();
        format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
    };
    let (mut details, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    details.distinguished_name.push(DnType::CommonName, "the company");
    details.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = details.self_signed(&key).unwrap();
    let (issuer, key) = (Issuer::new(details, key), KeyPair::generate().unwrap());
    let own =
        CertificateParams::new(["forge.example".into()]).unwrap().signed_by(&key, &issuer).unwrap();
    [
        pem("CERTIFICATE", authority.der()),
        pem("CERTIFICATE", own.der()),
        pem("PRIVATE KEY", &key.serialize_der()),
    ]
}
