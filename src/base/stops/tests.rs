use super::*;

fn refused(path: &str) -> Stop {
    let cause = Cause::Protected("built in".into());
    Stop::Path { operation: Operation::Create, path: path.into(), cause }
}

#[test]
fn a_refusal_is_told_only_after_a_failure_and_once_to_each_audience() {
    let stops = Stops::default();
    stops.record(refused("probe"));
    let start = stops.mark();
    stops.record(refused("hook"));
    assert_eq!(stops.take(Audience::User), [""; 0]);
    assert!(!stops.blame_printed(start, "all is well"));

    assert!(stops.blame(start, ""));
    let told = stops.take(Audience::User).concat();
    assert!(told.contains("create `hook`") && !told.contains("probe"), "{told}");
    stops.record(refused("hook"));
    assert!(stops.blame(start, ""));
    assert_eq!(stops.take(Audience::User), [""; 0]);
    assert_eq!(stops.take(Audience::Agent), [told]);
}

#[test]
fn a_flood_is_bounded_and_does_not_crowd_out_the_next_refusal() {
    let stops = Stops::default();
    for number in 0..3 * MAX_ENTRIES {
        stops.record(Stop::HiddenRead(format!("{number}.key").into()));
        stops.record(refused(&number.to_string()));
    }
    assert_eq!(stops.lock().entries.len(), 2 * MAX_ENTRIES);
    let reads = stops.take(Audience::User);
    assert!(reads.len() == 1 && reads[0].contains("and 251 more"), "{reads:?}");

    let start = stops.mark();
    stops.record(refused("last"));
    stops.blame(start, "");
    assert!(stops.take(Audience::User).concat().contains("`last`"));
}

#[test]
fn a_name_from_the_box_stays_text() {
    let stops = Stops::default();
    stops.set_in_thread();
    stops.record(Stop::HiddenRead("a`\n\x1b[2J![x](y).key".into()));
    let told = stops.take(Audience::User).concat();
    assert!(!told.contains(char::is_control), "{told}");
    let is_markup =
        |event| matches!(event, pulldown_cmark::Event::Start(pulldown_cmark::Tag::Image { .. }));
    assert!(!pulldown_cmark::Parser::new(&told).any(is_markup), "{told}");
}
