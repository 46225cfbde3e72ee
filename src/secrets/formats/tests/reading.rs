use std::path::Path;

use super::{outline, pairs, parse, stand_in, token};
use crate::secrets::formats::Format::{self, *};
use crate::secrets::formats::{Document, Entry, MAX_BYTES, has_placeholder};

#[test]
fn a_name_picks_the_format() {
    for (format, names) in [
        (Some(Dotenv), ".env .ENV.local prod.env .env-a .envrc .envrc.local .dev.vars.a .Renviron"),
        (Some(Json), "auth.json opencode.jsonc a.tfstate a.tfstate.backup .dockercfg .env.json"),
        (Some(Yaml), "database.yml kubeconfig .yarnrc.yml .condarc .gemrc .env.yaml"),
        (Some(Toml), ".cargo/config.toml"),
        (Some(Ini), ".pypirc .my.cnf .s3cfg .boto .hg/hgrc pip.conf .aws/credentials"),
        (Some(Properties), "key.properties"),
        (Some(Npmrc), ".npmrc etc/npmrc"),
        (Some(Yarnrc), ".yarnrc"),
        (Some(Xml), "settings.xml NuGet.Config"),
        (None, ".env.d.ts .env.py .environment id_rsa a.pem .netrc a.tfvars"),
    ] {
        for name in names.split(' ') {
            assert_eq!(Format::of(Path::new(name)), format, "{name}");
        }
    }
}

#[test]
fn a_stand_in_keeps_the_layout_and_the_types_and_drops_the_comments() {
    for (format, text, expected) in [
        (
            Dotenv,
            "\u{feff}# a\r\nexport PORT = 80 # b\r\n\r\nPASS='a#b' #c\r\nPIN=1234\r\nID=1234\r\nE=",
            "\u{feff}export PORT = 80\r\n\r\nPASS='§'\r\nPIN=§\r\nID=¤\r\nE=",
        ),
        (
            Json,
            "{ // a\n  'pin': 1234, \"x\": /* b */[1234.5, null, \"\"],\n}",
            "{\n  'pin': ¤, \"x\": [¤.5, null, \"\"],\n}",
        ),
        (
            Yaml,
            "a: !!str x # b\nk: |-\n  a\n  # b\n\nl:\n- A_TOKEN=x\n- PORT=1\n---\npin: 1234\n",
            "a: !!str §\nk: \"§\"\n\nl:\n- A_TOKEN=§\n- PORT=1\n---\npin: ¤\n",
        ),
        (Toml, "[a] # b\nk = '''\nx'''\npin = 0x1f\n", "[a]\nk = \"§\"\npin = ¤\n"),
        (
            Ini,
            "[a]\n; b\nquick\npassword = a #b\n  c\nport: 1 ; d\n",
            "[a]\nquick\npassword = §\nport: 1\n",
        ),
        (Properties, "! a\nk=a\\\n  host=b\nport=1\n", "k=§\nport=1\n"),
        (
            Npmrc,
            "; a\r//h/:_authToken=x\ralways-auth=true\r",
            "//h/:_authToken=§\ralways-auth=true\r",
        ),
        (Yarnrc, "# a\n\"_auth\" \"x\"\n--a.b true\n", "\"_auth\" \"§\"\n--a.b true\n"),
        (
            Xml,
            "<a k='x'>\n  <!-- b -->\n  <password> a<!--c-->&lt; </password><port>1</port>\n</a>",
            "<a k='§'>\n  <password> § </password><port>1</port>\n</a>",
        ),
    ] {
        assert_eq!(outline(format, text), expected);
    }
}

#[test]
fn entries_have_paths_for_names_and_decoded_values() {
    for (format, text, name, value) in [
        (Dotenv, r#"A="a\n\"b\q""#, "A", "a\n\"b\\q"),
        (Json, r#"{"servers": [{"url": "\u0041"}]}"#, "servers[0].url", "A"),
        (Yaml, "production:\n  <<: {password: 'a''b'}", "production.password", "a'b"),
        (Toml, "[[a]]\n'b.c' = 1_000", "a[0].b.c", "1000"),
        (Ini, "[a]\nb =\n  c\n\n  d\n", "a.b", "c\nd"),
        (Properties, "a.b : \\u0041\\:\\\r\n   b\\\\", "a.b", "A:b\\"),
        (Xml, "<a><b>&amp;<![CDATA[<]]></b></a>", "a.b", "&<"),
    ] {
        assert_eq!(pairs(format, text), [(name.to_owned(), value.to_owned())]);
    }
}

#[test]
fn a_placeholder_keeps_the_shape() {
    for (value, expected) in [
        (&*token("sk_test_"), "sk_test_§"),
        (&token("sk-ant-api03-"), "sk-ant-api03-§"),
        (&token("Bearer ghp_"), "Bearer ghp_§"),
        ("base64:YWJj", "base64:§AAA="),
        ("someone@corp.example", "§@example.com"),
        ("postgres://app:p@s#s@db:5432/app", "postgres://§"),
        (
            "postgres://app:p@ss@db:5432/app?sslmode=require",
            "postgres://app:§@db:5432/app?sslmode=require",
        ),
        ("postgres://app:a/b#c?@db/app", "postgres://app:§@db/app"),
        ("postgres://db:5432/app?password=a@b", "postgres://§"),
        ("mongodb://${U}:y@a:1,b:2/app", "mongodb://${U}:§@a:1,b:2/app"),
        ("redis://:y@cache/0", "redis://:§@cache/0"),
        ("https://abc:x-oauth-basic@h.example/a", "https://§@h.example/a"),
        ("https://h.example/?key=a&b=c&region=eu", "https://h.example/?key=§&region=eu"),
        (&token("https://h.example/v2/"), "https://h.example/v2/§"),
        ("jdbc:sqlserver://h:1433;password=x", "jdbc:sqlserver://h:1433;password=§"),
        ("${A_PASSWORD:-hunter2}", "${A_PASSWORD:-§}"),
        ("${A:hunter2}", "${A:§}"),
        ("${A:-${B:-hunter2}}", "${A:-§}"),
        ("mysql://u:${P:-hunter2}@db/app", "mysql://u:§@db/app"),
        (
            "-----BEGIN EC PRIVATE KEY-----\nAB=\n-----END EC PRIVATE KEY-----",
            r#""-----BEGIN EC PRIVATE KEY-----\n§\n-----END EC PRIVATE KEY-----\n""#,
        ),
    ] {
        assert_eq!(outline(Dotenv, &format!("A={value}\n")), format!("A={expected}\n"));
    }
}

#[test]
fn a_placeholder_depends_on_the_file_and_the_name_alone() {
    let values = |text| pairs(Dotenv, &stand_in(Dotenv, text)).into_iter().map(|it| it.1).collect();
    let [first, second]: [Vec<_>; 2] = ["A=x\nB=x\nA=x", "B=other\nA=longer"].map(values);
    assert_eq!([&first[0], &first[1]], [&second[1], &second[0]]);
    assert!(first[0] != first[1] && first[0] != first[2]);
    assert!(first[0].len() >= 32 && first[0].chars().all(|it| it.is_ascii_alphanumeric()));
    let elsewhere = parse(Dotenv, "A=x").stand_in(Path::new("/other"), &Entry::is_harmless);
    assert!(has_placeholder(elsewhere.as_bytes()) && !elsewhere.contains(&first[0]));
    assert!(has_placeholder(stand_in(Json, "[123456]").as_bytes()));
    assert!(!has_placeholder(include_bytes!("../placeholder.rs")));
}

#[test]
fn rails_settings_keep_their_tags_and_lose_their_literal_passwords() {
    let text = r#"default: &default
  adapter: postgresql
  pool: <%= ENV.fetch("RAILS_MAX_THREADS") { 5 } %>
  <% if ENV["DB_HOST"] %>
  host: "<%= ENV["DB_HOST"] || 'localhost' %>"
  <% end %>
  password: <%= ENV.fetch("DB_PASSWORD") { "@@" } %>
test:
  <<: *default
  database: app_test<%= ENV['TEST_ENV_NUMBER'] %>
  sslkey: <%= ENV["CI"] ? nil : '@@' %>
  sslpassword: <%= Rails.application.credentials.dig(:db, :password) %>
"#;
    assert_eq!(outline(Yaml, &text.replace("@@", "hunter2")), text.replace("@@", "§"));
    assert_eq!(outline(Yaml, "password: <%= %q(hunter2) %>"), "password: §");
    assert_eq!(
        outline(Yaml, "password: <%= ENV.fetch('A', 1234) %>"),
        "password: <%= ENV.fetch('A', ¤) %>"
    );
}

#[test]
fn an_alias_is_shown_only_if_it_is_harmless_under_each_key() {
    for (text, expected) in [
        ("password: &a x\nhost: *a\n", "password: &a §\nhost: *a\n"),
        ("host: &a x\npassword: *a\n", "host: &a §\npassword: *a\n"),
        ("a: &a {host: x}\npasswords: *a\n", "a: &a {host: §}\npasswords: *a\n"),
        ("host: &a x\nserver: *a\n", "host: &a x\nserver: *a\n"),
    ] {
        assert_eq!(outline(Yaml, text), expected);
    }
}

#[test]
fn a_key_that_is_a_secret_is_replaced() {
    for (format, text, expected) in [
        (Json, format!(r#"{{"{}": true}}"#, token("ghp_")), r#"{"§": true}"#),
        (Yaml, format!("{}: true", token("")), "§: true"),
        (Npmrc, "//u:hunter2@h/:always-auth=true".into(), "//§@h/:always-auth=true"),
        (Npmrc, format!("//h/{}/:always-auth=true", token("")), "//h/§/:always-auth=true"),
    ] {
        assert_eq!(outline(format, &text), expected);
        let document = parse(format, &text);
        assert!(document.entries()[0].looks_secret());
        assert!(document.entries().iter().all(|it| it.name.contains("<hidden>")));
    }
    let source = "[source.'git+https://h/a?rev=9f2b8c1e9d4a4e7ba6c51b0d9e8f7a629f2b8c1e']\na = 1";
    assert_eq!(stand_in(Toml, source), source);
}

#[test]
fn wrapped_base64_is_one_value_and_an_empty_variable_is_not_a_part_of_it() {
    let first = token("A=");
    assert_eq!(outline(Dotenv, &format!("{first}\nAbCd\nxYz=\nPORT=1\n")), "A=§\nPORT=1\n");
    assert_eq!(outline(Properties, &format!("{first}\nxY==\n")), "A=§\n");
    assert_eq!(outline(Dotenv, &format!("{first}\nEMPTY=\nURL=\n")), "A=§\nEMPTY=\nURL=\n");
}

#[test]
fn what_is_not_understood_is_refused_by_its_line_and_is_not_quoted() {
    for (format, text, expected) in [
        (Dotenv, "A=1\nsource hunter2", "line 2 is not a plain assignment"),
        (Dotenv, "A=1\rB=\"hunter2\rC=1", "line 2 has a quote"),
        (Dotenv, "A=hunter2\\\nNAME=b", "line 1 has a value whose end is unclear"),
        (Dotenv, "A=a\"hunter2\nNAME=b\nC=c\"", "line 3 has a value whose end is unclear"),
        (Dotenv, "A='a\\'\nNAME=hunter2\n'", "line 1 has a value whose end is unclear"),
        (Dotenv, "A=-----BEGIN KEY-----\nhunter2=", "line 1 has a quote, bracket or PEM"),
        (Dotenv, "A=a\nhunter2==", "line 2 is not a plain assignment"),
        (Dotenv, "A=\naHVudGVyMjM=", "line 2 is not a plain assignment"),
        (Dotenv, "A\0=\0", "line 1 has a zero byte"),
        (Properties, "password=\nhunter2", "line 2 is not a plain assignment"),
        (Ini, "password=\nhunter-two", "line 2 is not a plain assignment"),
        (Ini, "!include ; hunter2", "line 1 is not a plain assignment"),
        (Ini, "[https://u:hunter2@h]\na=1", "line 1 has a name that may itself be a secret"),
        (Json, "{\n\"a\": hunter2}", "line 2 is not valid JSON"),
        (Toml, "a = 1\nb = hunter2", "line 2 is not valid TOML"),
        (Toml, "[a.'https://u:hunter2@h']\nb = 1", "line 1 has a name that"),
        (Yaml, "a: 1\npassword: *hunter2", "line 2 is not valid YAML"),
        (Yaml, "password: !hunter2", "line 1 has an unknown tag"),
        (Yaml, "password: &hunter2", "line 1 has a value with an anchor"),
        (Yaml, "password: {hunter2}", "line 1 has a key in braces"),
        (Yaml, "<% a = 'hunter2' %>\nb: <%= a %>", "line 1 has an ERB statement"),
        (Xml, "<!DOCTYPE a [<!ENTITY b 'hunter2'>]><a/>", "line 1 has a DOCTYPE"),
        (Xml, "<a>\n<b>hunter2</a>", "line 2 is not valid XML"),
        (Xml, "<a>hunter2<b/></a>", "line 1 has text between elements"),
    ] {
        let why = Document::parse(format, text).err().expect(text).to_string();
        assert!(why.starts_with(expected) && !why.contains("hunter"), "{text:?}: {why}");
    }
}

#[test]
fn size_depth_and_aliases_are_bounded() {
    let aliases = |width: usize, count| {
        let line = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(width));
        "a0: &a0 [x]\n".to_owned() + &(0..count).map(line).collect::<String>()
    };
    for (format, text) in [
        (Dotenv, "A=".to_owned() + &"a".repeat(MAX_BYTES)),
        (Json, "[".repeat(100) + &"]".repeat(100)),
        (Toml, format!("{}a = 1", "a.".repeat(70))),
        (Yaml, "- ".repeat(100)),
        (Yaml, aliases(9, 9).replace("[x]", "[[]]")),
        (Yaml, aliases(1, 100)),
        (Xml, "<a>".repeat(100_000)),
    ] {
        let why = Document::parse(format, &text).err().unwrap().to_string();
        assert!(why.contains("past the limit"), "{format}: {why}");
    }
    for (format, start, piece) in
        [(Json, "", "["), (Toml, "a=", "["), (Toml, "", "a."), (Yaml, "", "[")]
    {
        assert!(Document::parse(format, &format!("{start}{}a=1", piece.repeat(50_000))).is_err());
    }
    let nested = format!("A={}x{}", "${A:-".repeat(45), "}".repeat(45));
    assert_eq!(outline(Dotenv, &nested), "A=§");
    assert_eq!(outline(Dotenv, &format!("VITE_A={}", "a://h,".repeat(3000))), "VITE_A=§");
}
