//! What a path says about the job of a file that has a secret's name. A role counts only for a file
//! that git has, since anybody can save a real key in a folder called `tests`.

use std::ffi::OsStr;
use std::path::Path;

use super::detect::is_listed;
use super::names::is_source_code;
use super::randomness::words_in;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Translation,
    Fixture,
    Source,
    Template,
}

const LOCALE_FOLDERS: &str = "locale locales _locales i18n l10n lang langs languages translations";
const TRANSLATION_EXTENSIONS: &str = "json yml yaml toml properties";
/// A folder counts if any word of its name is one of these, as in `__tests__` or `testResources`.
const FIXTURE_WORDS: &str = "test tests testdata testing testcerts testkeys testsuite fixture
    fixtures spec specs e2e mock mocks dummy dummyserver example examples sample samples demo";
const TEMPLATE_WORDS: &str = "template templates example sample dist tpl tmpl j2 jinja erb schema";
/// Views, style sheets and prose. They are not code in the sense of `is_source_code`.
const MARKUP_EXTENSIONS: &str = "html erb haml slim jbuilder hbs ejs jinja twig liquid heex cshtml
    razor astro css scss md mdx rst adoc svg";

/// `path` is relative to the work tree, because the folders above that say nothing of the file.
pub fn role_of(path: &Path) -> Option<Role> {
    let (folders, name) = (path.parent()?, path.file_name()?);
    let has_word =
        |name: &OsStr, list| words_in(name.as_encoded_bytes()).any(|word| is_listed(list, word));
    // `.env.test` holds the settings of a test environment, which often has real keys.
    let is_test_key = has_word(name, FIXTURE_WORDS) && !has_word(name, "env");
    if is_translation(path) {
        Some(Role::Translation)
    } else if is_test_key || folders.iter().any(|folder| has_word(folder, FIXTURE_WORDS)) {
        Some(Role::Fixture)
    } else if is_source(path) {
        Some(Role::Source)
    } else if has_word(name, TEMPLATE_WORDS) || is_below(path, "template templates") {
        Some(Role::Template)
    } else {
        // Projects keep what their images need there. Only `config.json` is Docker's own.
        (is_below(path, ".docker") && name != "config.json" && !super::names::is_secret_name(name))
            .then_some(Role::Source)
    }
}

pub fn is_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    is_source_code(path)
        || has_extension(path, MARKUP_EXTENSIONS)
        || name.split(|byte| *byte == b'.').any(|part| is_listed("dockerfile containerfile", part))
}

/// The language must be named too, since `i18n/credentials.json` is a translation service's key.
pub fn is_translation(path: &Path) -> bool {
    let is_language = |name: &OsStr| {
        let code = name.as_encoded_bytes().split(|byte| b"-_.".contains(byte)).next();
        code.is_some_and(|code| code.len() == 2 && code.iter().all(u8::is_ascii_lowercase))
    };
    let mut below = path.iter().skip_while(|it| !is_listed(LOCALE_FOLDERS, it.as_encoded_bytes()));
    has_extension(path, TRANSLATION_EXTENSIONS) && below.any(is_language)
}

fn has_extension(path: &Path, list: &str) -> bool {
    path.extension().is_some_and(|extension| is_listed(list, extension.as_encoded_bytes()))
}

fn is_below(path: &Path, folders: &str) -> bool {
    path.parent().into_iter().flatten().any(|it| is_listed(folders, it.as_encoded_bytes()))
}

/// Whether the text has PEM blocks, and all of them are meant to be published.
pub fn is_public_pem(text: &str) -> bool {
    let is_public = |block: &str| {
        let label = block.split("-----").next().unwrap_or_default();
        [
            "CERTIFICATE",
            "PUBLIC KEY",
            "CERTIFICATE REQUEST",
            "CRL",
            "PARAMETERS",
            "PUBLIC KEY BLOCK",
        ]
        .iter()
        .any(|end| label.ends_with(end))
    };
    let mut blocks = text.split("-----BEGIN ").skip(1).peekable();
    blocks.peek().is_some() && blocks.all(is_public)
}

#[cfg(test)]
#[test]
fn a_path_gives_a_role_only_where_it_says_so() {
    use Role::*;
    let cases = [
        ("public/locales/en/auth.json", Some(Translation)),
        ("tests/certs/server.key", Some(Fixture)),
        ("src/__fixtures__/.env", Some(Fixture)),
        ("pkg/testdata/ec256.pem", Some(Fixture)),
        ("certs/test-server.pem", Some(Fixture)),
        (".env.d.ts", Some(Source)),
        (".docker/nginx.conf", Some(Source)),
        ("app/views/credentials/edit.html.erb", Some(Source)),
        ("chart/templates/secrets.yaml", Some(Template)),
        (".env.dist", Some(Template)),
        (".env.test", None),
        ("latest/contest.key", None),
        (".docker/config.json", None),
        (".docker/server.key", None),
        ("locales/en/.env", None),
        ("config/locales/credentials/pt-BR.yml", Some(Translation)),
        ("tools/i18n/credentials.json", None),
    ];
    for (path, role) in cases {
        assert_eq!(role_of(Path::new(path)), role, "{path}");
    }
}
