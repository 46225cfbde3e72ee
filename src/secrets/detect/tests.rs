//! Every secret here is generated while the test runs, so that no scanner finds one in this file.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::{Language, secrets};
use crate::testing::seeded;

const NAMED: &str = "random value with a secret's name";

fn generated(shape: &str, count: usize) -> Vec<String> {
    let (mut runner, shape) =
        (TestRunner::new(seeded(1)), prop::string::string_regex(shape).unwrap());
    (0..count).map(|_| shape.new_tree(&mut runner).unwrap().current()).collect()
}

fn kinds(text: &str, language: Language) -> Vec<&'static str> {
    secrets(text.as_bytes(), language).into_values().collect()
}

#[test]
fn tokens_are_known_by_their_shape() {
    let shapes = [
        ("Anthropic key", "sk-ant-api03-[[:alnum:]_-]{93}AA"),
        ("OpenAI key", "sk-proj-[[:alnum:]_-]{120}"),
        ("Google API key", "AIza[[:alnum:]_-]{35}"),
        ("AWS access key", "AKIA[A-Z2-7]{16}"),
        ("GitHub token", "ghp_[[:alnum:]]{36}"),
        ("GitHub token", "github_pat_[[:alnum:]]{22}_[[:alnum:]]{59}"),
        ("GitLab token", "glpat-[[:alnum:]_-]{20}"),
        ("npm token", "npm_[[:alnum:]]{36}"),
        ("Slack token", "xoxb-[0-9]{12}-[0-9]{13}-[[:alnum:]]{24}"),
        ("Stripe key", "sk_live_[[:alnum:]]{24}"),
        ("private key", "-----BEGIN OPENSSH PRIVATE KEY-----\r?\n[[:alnum:]+/]{70}"),
        ("private key", r"-----BEGIN PRIVATE KEY-----\\n[[:alnum:]+/]{64}"),
        (
            "private key",
            "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n[[:alnum:]]{64}",
        ),
    ];
    for (kind, shape) in shapes {
        for token in generated(shape, 20) {
            let text = format!("\u{feff}first\r\n\r\ntoken = \"{token}\"\r\n");
            assert_eq!(secrets(text.as_bytes(), Language::Code), [(3, kind)].into(), "{token}");
        }
    }
}

#[test]
fn a_random_value_counts_under_a_secrets_name_only() {
    let value = generated("([a-z][A-Z][0-9]){10}", 1).remove(0);
    let kinds_in = |form: &str, language| kinds(&form.replace('§', &value), language);
    let in_code = [
        "const API_KEY: &str = \"§\";",
        "clientSecret := `§`",
        "env['DB_PASSWORD'] = '§'",
        "{ 'auth_token' => '§' }",
        r#""{\"apiKey\":\"§\"}""#,
    ];
    for form in in_code {
        assert_eq!(kinds_in(form, Language::Code), [NAMED], "{form}");
    }
    for form in ["export STRIPE_KEY=§", "  secret_key_base: § # old", "<password>§</password>"] {
        assert_eq!(kinds_in(form, Language::Other), [NAMED], "{form}");
    }
    assert_eq!(kinds_in("postgres://app:§@db/app", Language::Other), ["password in a URL"]);
    assert_eq!(kinds_in("-H 'Authorization: Bearer §'", Language::Other), ["authorization header"]);
    for name in ["checksum", "public_key", "cache_key", "tokenizer", "secret_id", "nextPageToken"] {
        assert_eq!(kinds_in(&format!("{name} = \"§\""), Language::Other), [""; 0], "{name}");
    }
    assert_eq!(kinds_in("token = §", Language::Code), [""; 0]);
}

#[test]
fn references_and_placeholders_are_no_secrets() {
    let lines = [
        "api_key = os.environ.get('OPENAI_API_KEY_2')",
        "password: process.env.DATABASE_PASSWORD",
        "token: ${{ secrets.NPM_PUBLISH_TOKEN }}",
        "SECRET=$aB3dE9fG1hJ7kL2mN4pQ",
        "secret = base64UrlDecode2Utf8(input)",
        "API_KEY=your-api-key-goes-here-1a2b3c4d",
        "password = \"correct-horse-battery-staple\"",
        "ACCESS_TOKEN = \"OAuth2AccessTokenResponseV2\"",
        "token = \"ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\"",
        "key = \"AKIAIOSFODNN7EXAMPLE\"",
        "secret: 0123456789abcdef0123456789abcdef",
        "if text.starts_with(\"-----BEGIN PRIVATE KEY-----\") {",
        "postgres://user:my-database-password@localhost/app",
    ];
    for line in lines {
        assert_eq!(kinds(line, Language::Other), [""; 0], "{line}");
    }
}

#[test]
fn nearly_every_generated_value_is_found() {
    let alphabets = [
        ("[0-9a-f]{32}", 980),
        ("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", 980),
        ("[[:alnum:]]{20}", 950),
        ("[[:alnum:]+/]{40}", 980),
        ("[a-z0-9]{32}", 900),
    ];
    for (shape, least) in alphabets {
        let is_found =
            |value: &&String| kinds(&format!("SECRET={value}"), Language::Other) == [NAMED];
        let found = generated(shape, 1000).iter().filter(is_found).count();
        println!("{shape}: {found} of 1000");
        assert!(found >= least, "{shape}: {found} of 1000");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_bytes_around_a_token_leave_it_on_its_line(
        before in prop::collection::vec(any::<u8>(), 0..200),
        noise in "(token|key|=|:|\"|\\\\|é|\n| |AKIA|[a-zA-Z0-9]{9}){0,30}",
    ) {
        let token = generated("ghp_[[:alnum:]]{36}", 1).remove(0);
        let head = [&before, noise.as_bytes(), b"\n"].concat();
        let line = 1 + head.iter().filter(|byte| **byte == b'\n').count();
        let text = [&head, token.as_bytes(), b" ", noise.as_bytes()].concat();
        prop_assert_eq!(secrets(&text, Language::Other).get(&line).copied(), Some("GitHub token"));
    }
}
