//! Skips quickly to where one of many texts may start. A search for all of them reads every byte,
//! and this reads every fifth.

use std::collections::HashSet;

/// Each text has at least this many bytes.
pub const PREFIX: usize = 8;
const SAMPLE: usize = 4;
/// However a prefix lies, one of the samples that are this far apart is inside it.
const STEP: usize = PREFIX - SAMPLE + 1;
const HASH_BITS: u32 = 18;

pub struct Prefixes {
    all: HashSet<[u8; PREFIX]>,
    /// A bit for the hash of each sample that a prefix has.
    samples: Vec<u64>,
}

impl Prefixes {
    pub fn of<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        let all: HashSet<[u8; PREFIX]> = texts.filter_map(|it| it.first_chunk().copied()).collect();
        let mut samples = vec![0; 1 << HASH_BITS >> 6];
        for sample in all.iter().flat_map(|prefix| prefix.array_windows()) {
            samples[hash(sample) / 64] |= 1 << (hash(sample) % 64);
        }
        Self { all, samples }
    }

    /// Where the first prefix in `text` starts.
    pub fn first_in(&self, text: &[u8]) -> Option<usize> {
        let mut at = 0;
        while let Some(&[a, b, c, d]) = text.get(at..at + SAMPLE) {
            let hash = hash(&[a, b, c, d]);
            if self.samples[hash / 64] >> (hash % 64) & 1 == 1 {
                let is_prefix = |start: &usize| {
                    text[*start..].first_chunk().is_some_and(|it| self.all.contains(it))
                };
                if let Some(start) = (at.saturating_sub(STEP - 1)..=at).find(is_prefix) {
                    return Some(start);
                }
            }
            at += STEP;
        }
        None
    }
}

fn hash(sample: &[u8; SAMPLE]) -> usize {
    (u32::from_le_bytes(*sample).wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS)) as usize
}

#[test]
fn agrees_with_a_look_at_every_byte() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut word = |length| (0..length).map(|_| random.u8(..2)).collect::<Vec<_>>();
        let (wanted, text) = ([word(8), word(9), word(20)], word(60));
        let is_prefix = |window: &[u8]| wanted.iter().any(|it| it.starts_with(window));
        let found = Prefixes::of(wanted.iter().map(Vec::as_slice)).first_in(&text);
        assert_eq!(found, text.windows(PREFIX).position(is_prefix));
    }
}
