//! A real sshd on loopback, whose one user `git` has a shell and a home of its own.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::{World, eventually, free_port};
use crate::tools;

pub struct Sshd {
    process: Child,
    /// Its home is that of `git`, and has the bare repository `app.git`.
    pub world: World,
    pub port: u16,
}

/// Makes a key with no passphrase, and returns its public half.
pub fn new_key(world: &World, file: &str) -> String {
    world.host(&format!(
        "mkdir -p ~/.ssh && ssh-keygen -qt ed25519 -N '' -f {file} && cat {file}.pub"
    ))
}

impl Sshd {
    /// Lets in the key `~/.ssh/key` of `client`, and becomes known to it as the alias `work`.
    pub fn start_for(client: &World) -> Self {
        let (world, port) = (World::new(), free_port());
        let home = world.home.display();
        let host_key = new_key(&world, "~/host");
        world.write("../allowed", &new_key(client, "~/.ssh/key"));
        world.host("git clone -q --bare . ~/app.git && git -C ~/app.git config receive.advertisePushOptions true");
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/allowed\n\
             StrictModes no\nPidFile none\nAcceptEnv GIT_PROTOCOL\nPerSourcePenalties no\nSetEnv PATH=/usr/local/bin:/usr/bin:/bin\n"
        );
        let config = world.write("../sshd_config", &config);
        let users = world.write("../passwd", &format!("git:*:1000:1000::{home}:/bin/sh\n"));
        // As an ordinary user, sshd needs no account and no folder of the system's.
        let mut sshd = world.command("bwrap");
        sshd.args(
            "--dev-bind / / --unshare-user --uid 1000 --gid 1000 --die-with-parent".split(' '),
        );
        sshd.arg("--ro-bind").arg(users).arg("/etc/passwd").arg(Self::program());
        let process =
            sshd.args(["-D", "-e", "-f"]).arg(config).stderr(Stdio::null()).spawn().unwrap();
        eventually("sshd listens", || TcpStream::connect(("127.0.0.1", port)).ok());

        // ssh finds the home in /etc/passwd, so a test has to name its own config.
        let home = client.home.display();
        client.host("git config --global core.sshCommand 'ssh -F ~/.ssh/config'");
        client.write("../.ssh/known_hosts", &format!("[127.0.0.1]:{port} {host_key}"));
        client.write(
            "../.ssh/config",
            &format!(
                "Include {home}/.ssh/*.conf\nHost work\n  HostName 127.0.0.1\n  Port {port}\n  User git\n\
                 Host *\n  IdentityFile {home}/.ssh/key\n  IdentitiesOnly yes\n  UserKnownHostsFile {home}/.ssh/known_hosts\n"
            ),
        );
        Self { process, world, port }
    }

    fn program() -> PathBuf {
        tools::modules().with_file_name("openssh/bin/sshd")
    }

    /// Runs git in `app.git`.
    pub fn git(&self, arguments: &str) -> String {
        self.world.host(&format!("git -C ~/app.git {arguments}"))
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
