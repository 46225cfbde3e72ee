use hyper::{Method, Uri};

use super::{SshAddress, SshCall, WebOperation, descends};
use crate::testing::oracles::git::{check, read_push};

/// `A`, `B` and `Z` stand for two objects and for none, and an empty line for a flush.
fn framed(lines: &[&str], rest: &str) -> Vec<u8> {
    let frame = |line: &&str| {
        let names = [("A", "a"), ("B", "b"), ("Z", "0")];
        let spell =
            |line: String, (letter, digit): (&str, &str)| line.replace(letter, &digit.repeat(40));
        match names.into_iter().fold(line.to_string(), spell) {
            line if line.is_empty() => "0000".to_owned(),
            line => format!("{:04x}{line}", line.len() + 4),
        }
    };
    (lines.iter().map(frame).collect::<String>() + rest).into_bytes()
}

const USUAL: [&str; 7] = [
    "shallow A\n",
    "A B refs/heads/main\0 report-status side-band-64k agent=git/2.47 push-options",
    "Z B refs/tags/v1",
    "A Z refs/heads/old",
    "",
    "ci.skip",
    "",
];

#[test]
fn a_push_is_read_up_to_its_pack_and_written_as_git_writes_it() {
    let (push, count) = read_push(&framed(&USUAL, "PACK and the rest")).unwrap();
    let kinds: Vec<_> = push.updates.iter().map(|it| (it.creates(), it.deletes())).collect();
    assert_eq!(kinds, [(false, false), (true, false), (false, true)]);
    assert_eq!(push.options, ["ci.skip"]);
    assert_eq!((push.encode(), count), (framed(&USUAL, "PACK"), push.encode().len()));
}

#[test]
fn a_push_that_a_server_could_read_otherwise_is_refused() {
    for (lines, rest) in [
        (&["A B refs/heads/a", "A B refs/heads/b\0 push-options", ""][..], "PACK"),
        (&["A B refs/heads/a\0 push-options=1", "", "hidden", ""], "PACK"),
        (&["A B refs/heads/a\nA Z refs/heads/b", ""], "PACK"),
        (&["A B refs/heads/a/../b", ""], "PACK"),
        (&["A B main", ""], "PACK"),
        (&["push-cert\0 report-status", ""], "PACK"),
        (&["A B refs/heads/a"], "0001"),
        (&["A B refs/heads/a"], "+004"),
        (&["A B refs/heads/a"], ""),
        (&["A Z refs/heads/a"; 6000], "0000"),
    ] {
        assert!(read_push(&framed(lines, rest)).is_err(), "{:?}", &lines[..1]);
    }
    assert!(read_push(&framed(&["A Z refs/heads/a"; 4000], "0000")).is_ok());
}

#[test]
fn only_gits_own_requests_name_a_repository() {
    let of = |method: Method, uri: &str| {
        let uri: Uri = uri.parse().unwrap();
        WebOperation::of(&method, &uri).map(|(_, path)| path.to_owned())
    };
    for (method, uri, repository) in [
        (Method::GET, "/o/r.git/info/refs?service=git-upload-pack", "/o/r.git"),
        (Method::POST, "/My%20Team/_git/r/git-receive-pack", "/My%20Team/_git/r"),
        (Method::POST, "/o/r.git/info/lfs/objects/batch", "/o/r.git"),
        (Method::POST, "/o/r.git/info/lfs/locks/7/unlock", "/o/r.git"),
        (Method::GET, "/o/r.git/info/lfs/locks?path=a&limit=1", "/o/r.git"),
    ] {
        assert_eq!(of(method, uri).as_deref(), Some(repository), "{uri}");
    }
    for path in
        ["/o/r/../s", "/o/r/%2e%2e/s", "/o/r%2f..%2fs", "/o//r", "/o/r;a", "/o/%252e", "/o/*"]
    {
        assert_eq!(of(Method::POST, &format!("{path}/git-upload-pack")), None, "{path}");
    }
    assert_eq!(of(Method::GET, "/o/r/info/refs?service=git-upload-pack&sudo=root"), None);
    assert_eq!(of(Method::POST, "/o/r/git-upload-pack?service=git-receive-pack"), None);
    assert_eq!(of(Method::DELETE, "/o/r/git-upload-pack"), None);
    assert_eq!(of(Method::GET, "/o/r/info/lfs/locks?_method=post"), None);
}

fn call(line: &str) -> Result<SshCall, String> {
    SshCall::parse(&line.split('\n').map(str::to_owned).collect::<Vec<_>>())
}

#[test]
fn a_call_of_ssh_names_the_repository_as_its_url_does() {
    for (url, arguments) in [
        ("git@forge:o/r.git", "-o\nSendEnv=GIT_PROTOCOL\ngit@forge\ngit-upload-pack 'o/r.git'"),
        ("ssh://git@forge:2222/o/r", "-p\n2222\n--\ngit@forge\ngit-lfs-authenticate /o/r upload"),
        ("git+ssh://forge/~me/a%20b", "-oProxyCommand=x\nforge\ngit-receive-pack '~me/a b'"),
        ("ssh://git@[::1]:2222/r", "-p\n2222\ngit@::1\ngit-upload-archive '/r'"),
    ] {
        assert_eq!(Some(call(arguments).unwrap().address), SshAddress::of_url(url), "{url}");
    }
    assert!(
        ["https://forge/r", "../a:b", "/srv/r"].iter().all(|it| SshAddress::of_url(it).is_none())
    );
}

#[test]
fn the_box_chooses_no_option_and_no_command() {
    for arguments in [
        "-F\n/tmp/config\nforge\ngit-upload-pack 'r'",
        "--\n-oProxyCommand=x\ngit-upload-pack 'r'",
        "git@-oProxyCommand=x\ngit-upload-pack 'r'",
        "$(id)@forge\ngit-upload-pack 'r'",
        "forge\nid",
        "forge",
        "forge\ngit-upload-pack 'r'; id",
        "forge\ngit-upload-pack '--help'",
        "forge\ngit-upload-pack 'o/../r'",
        "forge\ngit-lfs-transfer r upload",
    ] {
        assert!(call(arguments).is_err(), "{arguments}");
    }
}

#[test]
fn the_properties_hold_for_damaged_input() {
    let mut random = fastrand::Rng::with_seed(7);
    let inputs = [
        framed(&USUAL, "PACK"),
        b"/o/r.git/info/refs?service=git-upload-pack".into(),
        b"-p\n22\ngit@forge\ngit-upload-pack 'o/r.git'".into(),
    ];
    for _ in 0..5000 {
        let mut input = inputs[random.usize(..inputs.len())].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..input.len());
            input[at] = *random.choice(b"\0\n '\"%./-;$02aef").unwrap();
        }
        check(&input);
    }
}

#[test]
fn history_counts_only_by_its_hashes() {
    let (old, other) = ("a".repeat(40), "b".repeat(40));
    let batch = |parent: &str| {
        let content = format!("tree {other}\nparent {parent}\n\nparent {other}\n");
        format!("{NAME} commit {}\n{content}\n", content.len())
    };
    // What `git hash-object --literally -t commit` says of the content with the parent `old`.
    const NAME: &str = "4a7cc4e4ad5024748278524c708e0847d899743a";
    assert!(descends(NAME, &old, batch(&old).as_bytes()));
    assert!(!descends(NAME, &other, batch(&old).as_bytes()), "a message names no parent");
    assert!(!descends(NAME, &other, batch(&other).as_bytes()), "the content is not the name's");
    assert!(!descends(NAME, &old, b"x commit 99999\nshort"));
}
