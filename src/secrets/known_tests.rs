use std::path::Path;

use serde_json::{Value, json};

use super::formats::{Document, Entry, Format};
use super::known::{self, Known};
use super::masker::Masker;
use super::providers::hosts_of;

fn known_in(dotenv: &str) -> Vec<Known> {
    let document = Document::parse(Format::Dotenv, dotenv).unwrap();
    known::in_document(&document, &document.stand_in(Path::new("/p/.env"), &Entry::is_harmless))
}

fn masked(known: &[Known], text: &str) -> String {
    let masker = Masker::new(known.iter().flat_map(|it| &it.parts).map(|part| (part, ())));
    let json = json!(text).to_string().into_bytes();
    let masked = masker.and_then(|it| it.masked(&json, |()| {})).unwrap_or(json);
    serde_json::from_slice(&masked).unwrap()
}

#[test]
fn the_model_gets_the_value_that_the_box_has() {
    for value in [
        "sk_test_4eC39HqLyjWDarjtT1zdp7dc",
        "Bearer 9f8Zk2Lq7Xw1Rb5Tn3Vy",
        "postgres://app:Zk2%40Lq7Xw1@db.example:5432/app",
        "hunter2hunter2",
        "with\\back\"slash-19",
    ] {
        let known = known_in(&format!("\u{feff}# note\r\nAPI_TOKEN='{value}'\r\nPORT=3000\r\n"));
        let [Known { name, stand_in, parts, .. }] = &known[..] else { panic!("{value}") };
        let secret = parts.iter().find(|it| it.is_distinctive).expect(value);
        let seen = masked(&known, &format!("a {value} b"));
        assert!(name == "API_TOKEN" && stand_in.contains(&secret.placeholder), "{stand_in}");
        assert_eq!(seen, format!("a {} b", value.replace(&secret.secret, &secret.placeholder)));
        assert!(!masked(&known, &json!({ "k": value }).to_string()).contains(&secret.secret[..6]));
    }
}

#[test]
fn a_secret_is_found_however_the_agents_json_escapes_it() {
    let known = known_in("API_TOKEN='Xk3&9fQ2é7z'\n");
    let masker = Masker::new(known[0].parts.iter().map(|part| (part, ()))).unwrap();
    for json in [r"Xk3\u00269fQ2é7z", r"Xk3&9fQ2\u00e97z"] {
        assert_eq!(masker.masked(json.as_bytes(), |()| {}).unwrap(), known[0].stand_in.as_bytes());
    }
}

#[test]
fn half_of_a_urls_login_is_masked_and_a_files_data_is_not_searched_for() {
    let (user, password) = ("9f8Zk2Lq7Xw1Rb5Tn3Vy", "4eC39HqLyjWDarjtT1zdp7dc");
    let mut known = known_in(&format!("API_URL=https://{user}:{password}@api.example.com\n"));
    let data = "T1zdp7dc".repeat(100_000);
    known.extend(known::in_text(Path::new("/p/secrets/blob"), &data));
    assert!(!masked(&known, password).contains(password));
    assert!(masked(&known, &data) == data);
}

#[test]
fn short_common_and_ordinary_values_stay() {
    let lines = "DB_PASSWORD=postgres\nA_PASSWORD=Password123!\nB_PASSWORD=x7Kq2\nPIN_SECRET=12345678901\n\
        C_SECRET=my-app-secret\nBUCKET=acme-assets-2024\nDATABASE_URL=postgres://shop_user1:admin@db/shop_dev1\n";
    let known = known_in(lines);
    assert!(known.len() >= 6);
    assert_eq!(masked(&known, lines), lines);
}

#[test]
fn a_key_is_masked_line_by_line_in_a_file_of_any_format() {
    let lines = [
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7",
        "VJTUt9Us8cKjMzEfYyjiWA4R4/M2bS1GB4t7NXp98C3SC6dVMvDu",
    ];
    let key = format!(
        "-----BEGIN PRIVATE KEY-----\r\n{}\r\n-----END PRIVATE KEY-----\r\n",
        lines.join("\r\n")
    );
    let seen =
        masked(&known::in_text("k.pem".as_ref(), &key), &format!("+{}\n+{}\n", lines[0], lines[1]));
    assert_eq!(seen.matches("+BoxgatePlaceholder").count(), 2, "{seen}");
    assert!(
        known::in_text("c.pem".as_ref(), &key.replace("PRIVATE KEY", "CERTIFICATE")).is_empty()
    );
    assert!(
        !masked(&known::in_text("t".as_ref(), "Zk2Lq7Xw1Rb5\n"), "Zk2Lq7Xw1Rb5").contains("Zk2")
    );
}

#[test]
fn masking_leaves_valid_json_without_the_secret() {
    let mut random = fastrand::Rng::with_seed(16);
    let alphabet: Vec<char> = "nu01fab\\\"\n\u{1}\u{1f}é/%".chars().collect();
    for _ in 0..3000 {
        let mut text = |length| -> String {
            (0..random.usize(length)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
        };
        let (before, secret, after) = (text(0..4), text(1..4) + "Zk2Lq7Xw1", text(0..4));
        let known = [Known::new("K", &secret, "PLACEHOLDER", true)];
        let masker = Masker::new(known[0].parts.iter().map(|part| (part, ()))).unwrap();
        // The second text lacks the secret's first character, which an escape may seem to supply.
        let shortened = secret.chars().skip(1).collect();
        for (middle, is_secret) in [(secret, true), (shortened, false)] {
            let json = json!([format!("{before}{middle}{after}"), 1]).to_string().into_bytes();
            let masked = masker.masked(&json, |()| {}).unwrap_or(json);
            let parsed: Value = serde_json::from_slice(&masked).unwrap();
            assert!(parsed[1] == 1 && !(is_secret && parsed.to_string().contains("Zk2Lq7Xw1")));
        }
    }
}

#[test]
fn a_tokens_shape_and_name_give_its_hosts() {
    let body = "4eC39HqLyjWDarjtT1zdp7dc";
    for (name, prefix, host) in [
        ("STRIPE_KEY", "sk_test_", Some("api.stripe.com")),
        ("CLERK_SECRET_KEY", "sk_test_", Some("api.clerk.com")),
        ("ANY", "Bearer ghp_", Some("api.github.com")),
        ("OPENAI_API_KEY", "sk-", Some("api.openai.com")),
        ("OPENAI_API_KEY", "sk-or-v1-", Some("openrouter.ai")),
        ("LLM_KEY", "sk-", None),
        ("NOTE", "hf_ and more ", None),
        ("WEBHOOK", "whsec_", None),
    ] {
        let hosts = hosts_of(name, &format!("{prefix}{body}"));
        assert_eq!(hosts.and_then(|(hosts, _)| hosts.split(' ').next()), host, "{name}");
    }
    assert_eq!(hosts_of("SHORT", "ghp_abc"), None);
}
