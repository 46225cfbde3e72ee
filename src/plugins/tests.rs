use std::io::Write;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::files::{base_name, persist_unique, prune};
use super::manifest::Manifest;
use super::manifest::template::{JsonTemplate, Template, pick};
use super::params::Schema;
use super::wasm::WasmPlugin;
use super::watch::webhooks::is_signed;
use super::{Plugin, Request, Response};
use crate::testing::{any_json, seeded};

const HOSTILE: &str = r"([./\\?#%&=+ {}@:\r\na-c]|\.\.|%2e|%2F|é){0,8}";

fn template(text: &str) -> Template {
    text.to_owned().try_into().unwrap()
}

pub(super) fn response(status: u16, headers: &[(&'static str, &str)], body: &str) -> Response {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let url = "https://a.example/api/list".parse().unwrap();
    Response { status, body: body.into(), headers: headers.collect(), url }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_parameter_stays_one_segment_and_one_query_value(text in HOSTILE) {
        let values = json!({ "id": text });
        let path = template("/items/{id}/notes");
        let Ok(segments) = path.segments(&values) else { return Ok(()) };
        let base = "https://a.example/api/".parse().unwrap();
        let Ok(url) = Request::new("GET", segments).query("q", &text).url(&base) else {
            prop_assert!(text.split(['/', '\\']).any(|part| part == "." || part == ".."));
            return Ok(());
        };
        let decoded = |part| percent_encoding::percent_decode_str(part).decode_utf8().unwrap();
        let segments: Vec<_> = url.path_segments().unwrap().map(decoded).collect();
        prop_assert_eq!(segments, ["api", "items", &text, "notes"]);
        prop_assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), text.as_str().into())]);
        prop_assert_eq!((url.origin(), url.fragment()), (base.origin(), None));
    }

    #[test]
    fn a_parameter_with_slashes_stays_below_its_place(text in HOSTILE) {
        let (path, base) = (template("/raw/{file*}"), "https://a.example/api".parse().unwrap());
        let url = path.segments(&json!({ "file": text })).ok().and_then(|it| Request::new("GET", it).url(&base).ok());
        prop_assert!(url.is_none_or(|url| url.path().starts_with("/api/raw/") && url.query().is_none()));
    }

    #[test]
    fn any_text_is_a_template_or_an_error(text in "[{}a.*é/]{0,10}", values in any_json()) {
        if let Ok(template) = Template::try_from(text.clone()) {
            _ = (template.value(&values), template.segments(&values));
        }
        let escaped = text.replace('{', "{{").replace('}', "}}");
        prop_assert_eq!(template(&escaped).fill(&values), Some(text));
    }

    #[test]
    fn a_download_gets_one_visible_name(name in "[./\\\\a\n-]{0,6}.{0,300}") {
        let base = base_name(&name);
        prop_assert!((1..=200).contains(&base.len()) && !base.starts_with(['.', '-']));
        prop_assert!(!base.contains(|c: char| c == '/' || c == '\\' || c.is_control()));
    }
}

#[test]
fn a_body_keeps_types_and_leaves_out_what_is_missing() {
    let body =
        json!({ "n": "{n}", "text": "n is {n}: {s}", "gone": "{absent}", "list": ["{s}", 1] });
    let filled = JsonTemplate::try_from(body).unwrap().fill(&json!({ "n": 7, "s": "{n}\"" }));
    assert_eq!(filled, Some(json!({ "n": 7, "text": "n is 7: {n}\"", "list": ["{n}\"", 1] })));
}

#[test]
fn picking_goes_through_lists() {
    let value = json!([{ "id": 1, "user": { "login": "a", "id": 2 }, "labels": [{ "name": "x", "id": 3 }] }]);
    let picked = json!([{ "user": { "login": "a" }, "labels": [{ "name": "x" }] }]);
    assert_eq!(pick(&value, &["user.login", "labels.name", "absent"]), picked);
}

#[test]
fn the_next_page_is_read_from_the_link_header() {
    for (link, next) in [
        (
            r#"<https://a.example/1>; rel="prev", <https://a.example/3?a=1,2>; rel="next""#,
            Some("https://a.example/3?a=1,2"),
        ),
        (r#"<?page=2>; title="x"; rel="next last""#, Some("https://a.example/api/list?page=2")),
        (r#"<https://a.example/next>; rel="first""#, None),
    ] {
        let found = response(200, &[("link", link)], "").next_page();
        assert_eq!(found.as_ref().map(url::Url::as_str), next);
    }
}

#[test]
fn a_schema_fills_defaults_and_loads_nothing() {
    let schema =
        json!({ "type": "object", "properties": { "n": { "type": "integer", "default": 3 } } });
    let schema = Schema::new(&schema).unwrap();
    assert_eq!(schema.check(json!({})).unwrap(), json!({ "n": 3 }));
    assert_eq!(schema.check(json!({ "n": 7.0 })).unwrap().to_string(), r#"{"n":7}"#);
    assert!(schema.check(json!({ "n": "3" })).unwrap_err().what.contains("/n"));
    assert!(schema.check(json!({ "x": "a".repeat(1 << 20) })).unwrap_err().what.contains("1 MiB"));

    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"{}").unwrap();
    let reference = format!("file://{}", file.path().display());
    assert!(Schema::new(&json!({ "type": "object", "$ref": reference })).is_err());
}

#[test]
fn a_faulty_manifest_says_what_is_wrong() {
    for (action, more, expected) in [
        (r#""path": "/a/{id}""#, "", "nothing fills {id}"),
        (r#""path": "/a/{token}""#, "", "nothing fills {token}"),
        (r#""path": "/a/{""#, "", "stray brace"),
        (r#""path": "/a?b=1""#, "", "has a `?`"),
        (r#""path": "https://b.example/""#, "", "a whole URL"),
        (r#""path": "/", "headers": { "Host": "b" }"#, "", "cannot set the header"),
        (r#""path": "/", "metod": "GET""#, "", "unknown field `metod`"),
        (r#""path": "/""#, r#""auth": { "header": "X-Key", "value": "abc" },"#, "no {token}"),
    ] {
        let text = format!(
            r#"{{ "name": "t", {more} "actions": {{ "get": {{ "description": "d", "scope": "read", {action} }} }} }}"#
        );
        let error = Manifest::parse(&text).err().unwrap();
        assert!(error.what.contains(expected), "{error}");
    }
    let deep =
        format!(r#"{{ /**/ "name": "t", "actions": {{ "a": {{ "body": {} "#, "[".repeat(100_000));
    assert!(Manifest::parse(&deep).err().unwrap().what.contains("recursion limit"));
}

#[test]
fn a_description_names_only_what_is_granted() {
    let described = Manifest::gitea().describe(&["read".into()]);
    assert!(described.contains("get_issue") && !described.contains("open_pull"), "{described}");
}

#[test]
fn a_taken_name_gets_a_counter_unless_the_content_is_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["one", "two", "one", "two", "six"].map(|content| {
        let mut file = tempfile::NamedTempFile::new_in(&folder).unwrap();
        file.write_all(content.as_bytes()).unwrap();
        persist_unique(file, folder.path(), "a.txt").unwrap().file_name().unwrap().to_owned()
    });
    assert_eq!(names, ["a.txt", "a-2.txt", "a.txt", "a-2.txt", "a-3.txt"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn the_least_recently_used_goes_first_and_never_the_current() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [0, 1, 2, 3].map(|age| {
        let path = folder.path().join(age.to_string());
        std::fs::create_dir(&path).unwrap();
        let used = SystemTime::now() - Duration::from_secs(100 * age);
        std::fs::File::open(&path).unwrap().set_modified(used).unwrap();
        path
    });
    assert_eq!(prune(folder.path(), 3, &paths[3]), [paths[2].clone()]);
    assert_eq!(paths.map(|path| path.exists()), [true, true, false, true]);
}

/// The second test case of RFC 4231.
#[test]
fn a_signature_must_be_whole_and_right() {
    let (body, tag) = (
        b"what do ya want for nothing?",
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
    );
    assert!(is_signed(body, "Jefe", tag));
    for wrong in ["", &tag[..32], &tag.replace('5', "6"), "éé"] {
        assert!(!is_signed(body, "Jefe", wrong));
    }
}

async fn run_module(imports: &str, body: &str) -> Result<String, String> {
    let about = json!({ "name": "t", "actions": { "go": { "description": "d", "scope": "read", "effect": "reads" } } });
    let text = format!(
        r#"(module (@custom "boxgate" {:?}) {imports} (memory (export "memory") 1) (data (i32.const 0) "hi")
           (func (export "go") (result i32) {body}))"#,
        about.to_string()
    );
    let plugin = WasmPlugin::new(&wat::parse_str(text).unwrap()).map_err(|error| error.what)?;
    plugin.run("go", Value::Null, async |_| unreachable!()).await.map_err(|error| error.what)
}

#[tokio::test]
async fn a_module_is_bounded_and_reaches_nothing_else() {
    let output = r#"(import "boxgate" "output" (func $output (param i32 i32)))"#;
    let greet = "(call $output (i32.const 0) (i32.const 2))";
    assert_eq!(run_module(output, &format!("{greet} (i32.const 0)")).await, Ok("hi".into()));
    assert_eq!(run_module(output, &format!("{greet} (i32.const 1)")).await, Err("hi".into()));
    let busy =
        "(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) (br 0)) (i32.const 0)";
    for (imports, body, expected) in [
        ("", busy, "out of fuel"),
        (output, &format!("(loop {greet} (br 0)) (i32.const 0)"), "out of fuel"),
        ("", "(memory.grow (i32.const 1024))", "64 MiB"),
        ("", "(call 0)", "stopped"),
        (output, "(call $output (i32.const -1) (i32.const 2)) (i32.const 0)", "out of bounds"),
        (
            r#"(import "wasi_snapshot_preview1" "proc_exit" (func (param i32)))"#,
            "(i32.const 0)",
            "does not give",
        ),
    ] {
        let error = run_module(imports, body).await.unwrap_err();
        assert!(error.contains(expected), "{body}: {error}");
    }
}
