//! The properties of whatever the box sends in git's name: a push's commands, a request's path, or
//! the arguments for ssh.

use futures_util::FutureExt;
use hyper::{Method, Uri};
use url::Url;

use crate::network::git::{Push, SshCall, WebOperation, descends};

pub fn check(input: &[u8]) {
    push_reads_back(input);
    assert!(!descends(&"1".repeat(40), &"2".repeat(40), input));
    let Ok(text) = str::from_utf8(input) else { return };
    path_stays_in_its_repository(text);
    ssh_gets_only_gits_command(text);
}

pub fn read_push(mut input: &[u8]) -> Result<(Push, usize), String> {
    Push::read(&mut input).now_or_never().unwrap()
}

/// What the server gets says what the user was shown, and has nothing after it.
fn push_reads_back(input: &[u8]) {
    let Ok((push, count)) = read_push(input) else { return };
    assert!(count <= input.len());
    let sent = push.encode();
    // What boxgate adds can take a line or the whole past its limit.
    if sent.len() < 8000 {
        assert_eq!(read_push(&sent), Ok((push.clone(), sent.len())));
    }
    let nul_bytes = sent.iter().filter(|byte| **byte == 0).count();
    assert_eq!(nul_bytes, usize::from(!push.updates.is_empty()));
    assert!(push.refusal("no\nng").ends_with(b"0000"));
}

fn path_stays_in_its_repository(text: &str) {
    let Ok(uri) = text.parse::<Uri>() else { return };
    for method in [Method::GET, Method::POST] {
        let Some((_, repository)) = WebOperation::of(&method, &uri) else { continue };
        let normalised = Url::parse(&format!("https://forge.example{}", uri.path())).unwrap();
        assert_eq!(normalised.path().matches('/').count(), uri.path().matches('/').count());
        assert!(uri.path().starts_with(&format!("{repository}/")));
        assert!(!repository.to_lowercase().contains("%2f"));
    }
}

fn ssh_gets_only_gits_command(text: &str) {
    let arguments: Vec<_> = text.split('\n').map(str::to_owned).collect();
    let Ok(call) = SshCall::parse(&arguments) else { return };
    let (login, command) = (call.address.login(), call.command());
    assert!(!login.starts_with('-') && shlex::split(&login) == Some(vec![login.clone()]));
    let words = shlex::split(&command).unwrap();
    assert!(words[0].starts_with("git-") && words[1] == call.address.path && words.len() <= 3);
    assert!(!format!("{login}{command}").contains(['$', '`', ';', '&', '|', '<', '>', '\n']));
    let again = SshCall::parse(&[login, command]).unwrap();
    assert_eq!((again.service, again.address.path), (call.service, call.address.path));
}
