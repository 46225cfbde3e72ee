//! Fuzzes the guest's resolver with arbitrary datagrams from the box.

use std::net::Ipv4Addr;

use crate::guest::resolver::{MAX_QUERY_BYTES, Resolver};

/// A response belongs to its query, and the address in it stands for the very name that was asked.
pub fn check(input: &[u8]) {
    let query = &input[..input.len().min(MAX_QUERY_BYTES)];
    let mut resolver = Resolver::new(vec!["wiki".into()]);
    let Some(response) = resolver.answer(query) else {
        return assert!(query.len() < 12 || query[2] & 0x80 != 0);
    };
    assert!(response.len() <= 512 && response[..2] == query[..2]);
    assert_eq!(resolver.answer(&response), None, "two resolvers would keep each other busy");
    assert_eq!(resolver.answer(query).as_ref(), Some(&response));
    let Some(address) = address_in(&response) else {
        return assert!(query[12..].starts_with(&response[12..]));
    };
    let question = &response[12..response.len() - 16];
    assert!(query[12..].starts_with(question));
    match resolver.name_at(address) {
        Some(name) => assert!(question.eq_ignore_ascii_case(&query_for(name, 1)[12..])),
        None => assert!(question.to_ascii_lowercase().ends_with(b"\x09localhost\0\0\x01\0\x01")),
    }
}

fn query_for(name: &str, kind: u8) -> Vec<u8> {
    let labels = name.split('.').flat_map(|it| [it.len() as u8].into_iter().chain(it.bytes()));
    [7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0]
        .into_iter()
        .chain(labels)
        .chain([0, 0, kind, 0, 1])
        .collect()
}

fn address_in(response: &[u8]) -> Option<Ipv4Addr> {
    response.last_chunk::<4>().filter(|_| response[7] == 1).map(|octets| (*octets).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::guest::resolver::{Addresses, MAX_ENTRIES};

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]

        #[test]
        fn damaged_queries_get_fitting_answers(
            name in "([a-zA-Z0-9_ é-]{1,31}\\.){0,9}(com|wiki|localhost|invalid|1)",
            kind in prop::sample::select(vec![1, 1, 12, 28, 33]),
            damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        ) {
            let mut query = query_for(&name, kind);
            for (at, byte) in damage {
                *at.get_mut(&mut query) = byte;
            }
            check(&query);
        }
    }

    #[test]
    fn only_a_name_that_could_exist_gets_an_address() {
        let mut resolver = Resolver::new(vec!["wiki".into()]);
        let (first, second) = (Some([198, 18, 0, 1]), Some([198, 18, 0, 2]));
        for (name, kind, code, address) in [
            ("db.example", 1, 0, first),
            ("wiki", 1, 0, second),
            ("DB.Example", 1, 0, first),
            ("app.localhost", 1, 0, Some([127, 0, 0, 1])),
            ("db.example", 28, 0, None),
            ("_mongodb._tcp.db.example", 33, 4, None),
            ("1.0.18.198.in-addr.arpa", 12, 3, None),
            ("db", 1, 3, None),
            ("db.invalid", 1, 3, None),
            ("a b.example", 1, 3, None),
            ("10.1", 1, 3, None),
        ] {
            let response = resolver.answer(&query_for(name, kind)).unwrap();
            let found = address_in(&response).map(|it| it.octets());
            assert_eq!((response[3] & 15, found), (code, address), "{name}");
        }
    }

    #[test]
    fn a_forgotten_address_stands_for_no_other_value() {
        let mut table = Addresses::new(Ipv4Addr::new(198, 18, 0, 1), 2 * MAX_ENTRIES as u32);
        let mut given = Vec::new();
        for value in 0..5 * MAX_ENTRIES {
            given.push(table.address_of(value));
            let oldest = value.saturating_sub(MAX_ENTRIES - 1);
            assert_eq!(table.value_at(given[value]), Some(&value));
            assert_eq!(table.value_at(given[oldest]), Some(&oldest));
            assert!(oldest == 0 || table.value_at(given[oldest - 1]).is_none());
        }
    }
}
