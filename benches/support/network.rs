//! What the proxy, the end of TLS in boxgate and the masking of model requests cost.

use std::io::Write;

use serde_json::json;

use crate::client::{median, seconds};
use crate::support::{Editor, Internet, SECRET, Server, Shell, World};

const DOWNLOAD_BYTES: usize = 1_000_000_000;
const CONNECTIONS: usize = 500;

fn send(bytes: usize, client: &mut dyn Write) -> std::io::Result<()> {
    write!(client, "HTTP/1.1 200 OK\r\ncontent-length: {bytes}\r\n\r\n")?;
    let mut random = fastrand::Rng::with_seed(1);
    let piece: Vec<_> = (0..100_000).map(|_| random.u8(..)).collect();
    let piece = piece.repeat((bytes / piece.len()).min(10));
    (0..bytes / piece.len()).try_for_each(|_| client.write_all(&piece))
}

/// curl fetches from a server in this process: directly, and from a box.
pub fn downloads() {
    let server = Server::raw(|request, client| match request.target.as_str() {
        "/moved" => write!(
            client,
            "HTTP/1.1 302 Found\r\nlocation: /\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
        ),
        _ => send(DOWNLOAD_BYTES, client),
    });
    // A connection to a granted port of the host is redirected, as one to any other name is.
    let unproxied = Server::raw(|_, client| send(DOWNLOAD_BYTES, client));
    let mut world = World::new();
    world.boxgate(&["grants", "add", "net.connect", &format!("localhost:{}", unproxied.port)]).ok();
    let secure = Internet::of(&mut world, &[], |_, client| send(DOWNLOAD_BYTES, client)).port;
    world.env.remove("HTTPS_PROXY");
    world.set("KEY", SECRET);
    world.settings(&format!(
        "network.allow = ['127.0.0.1:{}']\nsecrets.KEY.hosts = ['127.0.0.1:{secure}']",
        server.port
    ));
    let mut shells = [Shell::of(&mut world.command("bash")), Shell::in_box(&world)];
    let plain = server.url();
    for (name, request) in [
        ("in a tunnel, as HTTPS is", format!("{plain} --proxytunnel")),
        ("as plain HTTP", plain.clone()),
        ("as plain HTTP, redirected", format!("{plain}/moved --location")),
        ("with no proxy", format!("{} --noproxy '*'", unproxied.url())),
        ("with TLS ended and masked", format!("https://127.0.0.1:{secure} -H \"X-Key: $KEY\"")),
    ] {
        let line = format!("curl -so /dev/null -w '%{{size_download}}' --noproxy none {request}");
        let fetch =
            |shell: &mut Shell| seconds(|| assert_eq!(shell.ok(&line), DOWNLOAD_BYTES.to_string()));
        let rounds: Vec<_> = (0..5).map(|_| shells.each_mut().map(fetch)).collect();
        let [bare, boxed] = [0, 1].map(|side| median(rounds.iter().map(|round| round[side])) * 1e3);
        let name = format!("1 GB {name} (ms)");
        println!("{name:<36}{bare:>8.1}{boxed:>10.1}   {:.2} times", boxed / bare);
    }
}

/// The time that curl takes to post 1 MB through the key broker. The text is boxgate's own source,
/// with one of the secrets in it.
pub fn masking() {
    let model = Server::saying("");
    let mut random = fastrand::Rng::with_seed(1);
    let source = include_str!("../../src/gate/decision.rs");
    let time = |count: usize| {
        let mut world = World::new();
        world.set("ANTHROPIC_API_KEY", "made-up-key-51c0de");
        let values: Vec<String> =
            (0..count).map(|_| (0..32).map(|_| random.alphanumeric()).collect()).collect();
        let lines = values.iter().enumerate().map(|(n, value)| format!("KEY_{n}_TOKEN={value}\n"));
        world.write(".env", &lines.collect::<String>());
        let text =
            source.repeat(1_000_000 / source.len()) + values.first().map_or("", String::as_str);
        world.write("body", &json!(text).to_string());
        let post = "curl -s -H Expect: -w '%{time_total}\\n' --data-binary @body \"$ANTHROPIC_BASE_URL/v1/messages?[1-101]\" >times";
        let command = json!(["bash", "-c", post]);
        world.settings(&format!(
            "[agents.claude]\ncommand = {command}\nupstream = '{}'",
            model.url()
        ));
        Editor::spawn(&world, &["claude"]).call("initialize", Editor::greeting());
        median(world.read("times").lines().map(|line| line.parse().unwrap())) * 1e3
    };
    let [none, some, many] = [0, 20, 1000].map(time);
    for (count, boxed) in [(20, some), (1000, many)] {
        let name = format!("a 1 MB request, {count} secrets (ms)");
        println!("{name:<36}{none:>8.2}{boxed:>10.2}   + {:.2} ms", boxed - none);
    }
}

/// boxgate's resident memory while the box holds many connections, each of which has carried 1 MB.
pub fn connections() {
    for (name, is_read) in [("tunnels", false), ("connections with TLS ended", true)] {
        let mut world = World::new();
        let port = Internet::of(&mut world, &[], |_, client| {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            client.write_all(&[b'a'; 1_000_000])?;
            // As a stream of events does, this goes on until the client has gone.
            loop {
                client.flush()?;
                std::thread::sleep(std::time::Duration::from_secs(1));
                client.write_all(b"a")?;
            }
        })
        .port;
        world.set("KEY", SECRET);
        let rule = if is_read { "secrets.KEY.hosts" } else { "network.allow" };
        world.settings(&format!("{rule} = ['localhost:{port}']"));
        world.write("hold.cjs", include_str!("../hold.cjs"));
        let mut shell = Shell::in_box(&world);
        let status = format!("/proc/{}/status", shell.process.id());
        let resident = || {
            let status = std::fs::read_to_string(&status).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
            line.split_whitespace().next().unwrap().parse::<f64>().unwrap() * 1.024e-3
        };
        let mut wave = |count: usize| {
            shell.ok(&format!("rm -f held; node hold.cjs {port} {count} & until [ -e held ]; do kill -0 $! || exit; sleep 0.1; done"));
            let memory = resident();
            shell.ok("kill $!; wait; sleep 4");
            memory
        };
        let [one, first, .., last] =
            [1, CONNECTIONS, CONNECTIONS, CONNECTIONS, CONNECTIONS].map(&mut wave);
        println!(
            "memory with {name} (MB): {one:.1} with one, {first:.1} with {CONNECTIONS}, {last:.1} the fourth time"
        );
    }
}
