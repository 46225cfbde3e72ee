//! Fuzzes the host's end of the link with arbitrary bytes from the guest.

use std::path::Path;

use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::guest::container_messages::ContainerReport;
use crate::guest::link::{self, Link, Side, Stream};
use crate::guest::messages::{Call, FileOutcome, RunFrame};
use crate::sandbox::{Command, Event, Limits, Relocation, Runner, WantedLimits, carry};

const MAX_OUTPUT: usize = 40;

/// The first byte says what the rest is: the link's own bytes, or those of one stream in it.
pub fn check(input: &[u8]) {
    let [kind, sent @ ..] = input else { return };
    crate::testing::fuzz::run(async {
        let (ours, mut guest_end) = tokio::io::duplex(1 << 20);
        let (sender, mut connections) = mpsc::unbounded_channel();
        let closed = CancellationToken::new();
        let (link, _task) =
            carry(ours, None, move |call, stream| _ = sender.send((call, stream)), &closed);
        let runner =
            Runner::new(link, Limits::default(), "test", Relocation::default(), Default::default());
        if kind % 4 == 0 {
            let guest = async {
                // Wait until the host has opened its streams.
                guest_end.read_u8().await.unwrap();
                guest_end.write_all(sent).await.unwrap();
                guest_end.shutdown().await.unwrap();
            };
            let file = Path::new("file");
            _ = tokio::join!(
                run(&runner),
                runner.read_file(file),
                runner.write_file(file, b"x"),
                guest
            );
            return closed.cancelled().await;
        }

        let (sender, mut requests) = mpsc::unbounded_channel();
        let (guest, carry) =
            Link::new(guest_end, Side::Server, move |stream| _ = sender.send(stream));
        tokio::task::spawn_local(carry);
        let answer = async {
            let mut stream: Stream = requests.recv().await.unwrap();
            link::receive_frame(&mut stream, 4096).await.unwrap();
            stream.write_all(sent).await.unwrap();
            stream.shutdown().await.unwrap();
            stream
        };
        match kind % 4 {
            1 => assert_eq!(tokio::join!(run(&runner), answer).0, output_in(sent)),
            2 => {
                let is_done = matches!(first::<FileOutcome>(sent), Some(FileOutcome::Done));
                let contents = frames(sent).nth(1).filter(|_| is_done);
                let read = tokio::join!(runner.read_file(Path::new("file")), answer).0;
                assert_eq!(read.ok().as_deref(), contents);
            }
            _ => {
                if let Some(report) = first(sent) {
                    limits_are_never_overstated(&report);
                }
                let Some(header) = first::<Call>(sent) else { return };
                let rest = &sent[4 + frames(sent).next().unwrap().len()..];
                let mut stream = guest.open(&header).await.unwrap();
                stream.write_all(rest).await.unwrap();
                stream.shutdown().await.unwrap();
                let ((call, mut accepted), mut got) = (connections.recv().await.unwrap(), vec![]);
                accepted.read_to_end(&mut got).await.unwrap();
                assert_eq!((call, &got[..]), (header, rest));
            }
        }
    });
}

/// Runs a command and returns its output. Checks that the output keeps to its limit, and is
/// followed by exactly one outcome that is safe to show.
async fn run(runner: &Runner) -> Vec<u8> {
    let mut command = Command::new(vec!["program".into()]);
    command.max_output = Some(MAX_OUTPUT);
    let mut events: Vec<_> = runner.run(command).collect().await;
    let Some(Event::Done(outcome)) = events.pop() else { panic!("no outcome") };
    assert!(outcome.exit_code.is_some() || outcome.error.is_some());
    assert!(!outcome.error.iter().chain(&outcome.hint).any(|text| text.contains(char::is_control)));
    let bytes = |event| match event {
        Event::Stdout(bytes) | Event::Stderr(bytes) => bytes,
        Event::Done(_) => panic!("two outcomes"),
    };
    let output: Vec<_> = events.into_iter().flat_map(bytes).collect();
    assert!(output.len() <= MAX_OUTPUT);
    output
}

fn output_in(sent: &[u8]) -> Vec<u8> {
    let printed = frames(sent).filter_map(|frame| match frame {
        [RunFrame::STDOUT | RunFrame::STDERR, bytes @ ..] => Some(bytes),
        _ => None,
    });
    printed.flatten().copied().take(MAX_OUTPUT).collect()
}

fn limits_are_never_overstated(found: &ContainerReport) {
    let wanted = WantedLimits { memory_mib: Some(1), processes: Some(1) };
    let is_claimed = Limits::in_container(wanted, found, true).describe().contains("1 MiB");
    assert_eq!(is_claimed, found.memory_bytes.is_some_and(|bytes| bytes <= 1 << 20));
}

fn first<T: DeserializeOwned>(sent: &[u8]) -> Option<T> {
    serde_json::from_slice(frames(sent).next()?).ok()
}

fn frames(mut sent: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = sent.split_first_chunk()?;
        let (frame, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        sent = rest;
        Some(frame)
    })
}
