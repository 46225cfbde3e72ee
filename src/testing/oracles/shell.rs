//! The properties of the stages of any text. Nothing is run here; `bash_tests` runs harmless lines.

use crate::base::shell::{Rule, Split, Stage, grant_pattern, split, split_script, unwrap_script};

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    assert!(unwrap_script(text).len() <= text.len());
    if let Ok(rule) = text.parse::<Rule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    assert!(!is_denied(text, "absent program") || text.to_lowercase().contains("sent"));
    for stage in split_script(text).unwrap_or_default() {
        for pattern in stage.covering_patterns() {
            assert_eq!(grant_pattern(&pattern), Ok(pattern));
        }
        // No text that only reads may hide the command on the line after it.
        let longer = split_script(&format!("{text}\n\nlast")).unwrap_or_default();
        assert!(!stage.only_reads() || longer.last().is_none_or(|it| !it.only_reads()));
    }
    let Split::Stages(stages) = split(text) else { return };
    assert!(!stages.is_empty());
    for stage in &stages {
        patterns_read_back(stage);
        agrees_with_shlex(stage);
        if let Some(Ok(rule)) = stage.canonical_program().map(|name| name.parse()) {
            assert!(stage.is_denied_by(&rule), "{rule}");
        }
    }
    // No text may swallow the command that follows it, or it would pass under the text's grant.
    if let Split::Stages(stages) = split(&format!("{text}\n\nlast")) {
        assert_eq!(stages.last().unwrap().words.last().unwrap(), "last");
    }
}

pub fn is_denied(text: &str, rule: &str) -> bool {
    let (Split::Stages(seen) | Split::Opaque { seen, .. }) = split(text) else { return false };
    seen.iter().any(|stage| stage.is_denied_by(&rule.parse().unwrap()))
}

fn patterns_read_back(stage: &Stage) {
    assert!(stage.covering_patterns().contains(&stage.always_pattern().unwrap()));
    for pattern in stage.covering_patterns() {
        assert_eq!(grant_pattern(&pattern), Ok(pattern));
    }
}

/// Compares the words with those of `shlex`, which understands quotes and nothing else.
fn agrees_with_shlex(stage: &Stage) {
    if !stage.source.contains(['<', '>', '(', '\n']) {
        let words = [&stage.assignments[..], &stage.words].concat();
        assert_eq!(shlex::split(&stage.source), Some(words), "{:?}", stage.source);
    }
}
