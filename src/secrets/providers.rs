//! The hosts to which a well-known provider's token belongs.

use super::detect::is_listed;
use super::randomness::words_in;

/// The token's prefixes, a word that its name must have, and its hosts. The first row that fits
/// counts. A host whose customers get their own names or buckets must not be listed, since one of
/// them could be an attacker. Package registries have a mechanism of their own.
const PROVIDERS: [(&str, &str, &str); 23] = [
    ("sk-ant-", "", "api.anthropic.com"),
    ("sk-or-v1-", "", "openrouter.ai"),
    ("sk-proj- sk-svcacct- sk-admin-", "", "api.openai.com"),
    ("sk-", "openai", "api.openai.com"),
    ("sk-", "deepseek", "api.deepseek.com"),
    ("xai-", "", "api.x.ai"),
    ("gsk_", "", "api.groq.com"),
    ("pplx-", "", "api.perplexity.ai"),
    ("r8_", "", "api.replicate.com"),
    ("AIza", "", "generativelanguage.googleapis.com maps.googleapis.com"),
    ("hf_", "", "huggingface.co router.huggingface.co"),
    ("ghp_ gho_ ghu_ ghs_ github_pat_", "", "api.github.com uploads.github.com"),
    ("glpat-", "", "gitlab.com"),
    ("dop_v1_ doo_v1_", "", "api.digitalocean.com"),
    ("nfp_", "", "api.netlify.com"),
    ("sbp_", "", "api.supabase.com"),
    ("sk_live_ sk_test_", "clerk", "api.clerk.com"),
    ("sk_live_ sk_test_ rk_live_ rk_test_", "", "api.stripe.com files.stripe.com"),
    ("SG.", "", "api.sendgrid.com"),
    ("re_", "resend", "api.resend.com"),
    ("xoxb- xoxp- xoxa-", "", "slack.com"),
    ("lin_api_", "", "api.linear.app"),
    ("ntn_", "", "api.notion.com"),
];
const MIN_RANDOM_PART: usize = 12;

/// The hosts for this value of the variable `name`, between spaces, and the prefix that tells them.
pub fn hosts_of(name: &str, value: &str) -> Option<(&'static str, &'static str)> {
    let token = value.trim().trim_start_matches("Bearer ");
    let is_in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    PROVIDERS.iter().find_map(|&(prefixes, word, hosts)| {
        let prefix = prefixes.split(' ').find(|prefix| token.starts_with(prefix))?;
        let is_named = word.is_empty() || words_in(name.as_bytes()).any(|it| is_listed(word, it));
        (is_named
            && token.len() >= prefix.len() + MIN_RANDOM_PART
            && token.bytes().all(is_in_token))
        .then_some((hosts, prefix))
    })
}
