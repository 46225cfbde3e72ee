use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

fn variables(lines: &str) -> Variables {
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// Each file is a tool's name, a file name that gives the format, and the text.
fn of_user(files: &[(&'static str, &str, &str)], environment: &str) -> Registries {
    let file = |(tool, name, text): &(&'static str, &str, &str)| {
        let format = Format::of(name.as_ref());
        RegistryFile { tool, format, text: text.to_string(), open_to_box: None }
    };
    Registries::of(files.iter().map(file).collect(), &variables(environment))
}

/// The header that the request gets, with Basic's user and password in the clear.
fn sent(registries: &Registries, request: &str) -> Option<String> {
    let (name, value) = registries.find_for(request)?.login.header.as_ref()?;
    let value = value.to_str().unwrap();
    Some(match value.strip_prefix("Basic ") {
        Some(basic) => String::from_utf8(STANDARD.decode(basic).unwrap()).unwrap(),
        None if name == "authorization" => value.into(),
        None => format!("{name}: {value}"),
    })
}

fn header(npmrc: &str, request: &str) -> Option<String> {
    sent(&of_user(&[("npm", ".npmrc", npmrc)], "TOKEN=from-env"), request)
}

#[test]
fn tokens_are_read_as_npm_reads_them() {
    for (npmrc, expected) in [
        ("//r.test/:_authToken=abc", Some("Bearer abc")),
        ("  //r.test/:_authToken = \"abc\" ; mine\r\n", Some("Bearer abc")),
        ("//r.test:_authToken=abc # mine", Some("Bearer abc")),
        ("//r.test/:_authToken=old\n//r.test/:_authToken=new", Some("Bearer new")),
        ("//r.test/:_authToken=${TOKEN}${UNSET?}", Some("Bearer from-env")),
        ("//r.test/:_auth=dTpw", Some("u:p")),
        ("//r.test/:username=u\n//r.test/:_password=cA==", Some("u:p")),
        ("//r.test/:_authToken=${UNSET}", None),
        ("; //r.test/:_authToken=abc", None),
        ("_authToken=abc", None),
        ("//r.test/:username=u", None),
    ] {
        assert_eq!(header(npmrc, "GET https://r.test/a").as_deref(), expected, "{npmrc}");
    }
}

#[test]
fn a_token_goes_only_to_its_own_place() {
    let npmrc = "//r.test/npm/:_authToken=a\n//r.test/npm/team/:_authToken=b\n\
        //plain.test:81/:_authToken=c\n@c:registry=http://plain.test:81/deep/repo";
    for (url, token) in [
        ("https://r.test/npm/x", Some("Bearer a")),
        ("https://r.test/npm/team/x/-/x-1.tgz", Some("Bearer b")),
        ("http://plain.test:81/deep/repo/x", Some("Bearer c")),
        ("http://r.test/npm/x", None),
        ("http://r.test:443/npm/x", None),
        ("https://r.test:444/npm/x", None),
        ("https://r.test/npmx", None),
        ("https://sub.r.test/npm/x", None),
    ] {
        assert_eq!(header(npmrc, &format!("GET {url}")).as_deref(), token, "{url}");
    }
}

#[test]
fn a_token_only_reads_packages() {
    for (method, path, is_read) in [
        ("GET", "@scope%2fname", true),
        ("GET", "name/1.2.3", true),
        ("HEAD", "@scope/name/-/name-1.0.0.tgz", true),
        ("GET", "api/v4/projects/1/packages/npm/@scope/name/-/@scope/name-1.0.0.tgz", true),
        ("GET", "download/@scope/name/1.0.0/abc", true),
        ("POST", "-/npm/v1/security/advisories/bulk", true),
        ("PUT", "name", false),
        ("GET", "name/-/1.0.0/name-1.0.0.tgz", true),
        ("GET", "me/private/-/archive/main/private-1.tgz", false),
        ("DELETE", "name/-/name-1.0.0.tgz", false),
        ("POST", "-/npm/v1/tokens", false),
        ("GET", "-/npm/v1/tokens", false),
        ("GET", "%2d/whoami", false),
        ("GET", "-/user/org.couchdb.user:me/-/x.tgz", false),
        ("GET", "_session", false),
        ("GET", "api/user", false),
        ("GET", "@scope/name/../../-/whoami/-/x.tgz", false),
        ("GET", "", false),
    ] {
        let found = header("//r.test/:_authToken=a", &format!("{method} https://r.test/{path}"));
        assert_eq!(found.is_some(), is_read, "{method} {path}");
    }
}

const WHEEL: &str = "GET https://r.test/p/files/a-1-py3-none-any.whl";
const IN_INDEX: &str = "GET https://r.test/c/se/rd/serde";
const MODULE: &str = "GET https://r.test/go/example.test/a/@v/list";
const JAR: &str = "GET https://r.test/m/org/a/1/a-1.jar";
const NETRC: (&str, &str, &str) = (
    "netrc",
    ".netrc",
    "# mine\r\nmachine other.test login o password o\r\nmacdef x\r\nmachine r.test password no\r\n\r\n\
     machine r.test\r\n  login u\r\n  password \"p w\"\r\ndefault login any password any\r\n",
);

fn maven_settings(login: &str, rest: &str) -> String {
    format!(
        "\u{feff}<?xml version='1.0'?><settings><!-- mine --><servers><server><id>other</id></server>\
         <server><id>corp</id>{login}</server></servers>{rest}</settings>"
    )
}

#[test]
fn each_tools_own_settings_give_a_credential_and_its_address() {
    let package = "GET https://r.test/n/@a%2fb";
    let mirror = "<mirrors><mirror><id>corp</id><url>https://r.test/m</url></mirror></mirrors>";
    let by_password =
        maven_settings("<username>u</username><password>${env.P}&amp;</password>", mirror);
    let header = "<configuration><httpHeaders><property><name>Job-Token</name><value>t</value></property></httpHeaders></configuration>";
    let by_header = maven_settings(header, mirror);
    let index = ("cargo", "config.toml", "[registries.my-own]\nindex = 'sparse+https://r.test/c/'");
    let named = ("uv", "uv.toml", "[[index]]\nname = 'my-own'\nurl = 'https://r.test/p/simple'");
    for (files, environment, request, expected) in [
        (vec![], "npm_config_//r.test/n/:_authToken=t", package, "Bearer t"),
        (
            vec![(
                "yarn",
                "a.yml",
                "npmScopes:\n  a:\n    npmRegistryServer: https://r.test/n\n    npmAuthToken: ${T:-t}",
            )],
            "",
            package,
            "Bearer t",
        ),
        (
            vec![("yarn", "a.yml", "npmRegistries:\n  //r.test/n:\n    npmAuthIdent: u:p")],
            "",
            package,
            "u:p",
        ),
        (
            vec![("yarn", "a.yml", "npmRegistryServer: https://r.test/n")],
            "YARN_NPM_AUTH_TOKEN=t",
            package,
            "Bearer t",
        ),
        (
            vec![(
                "bun",
                "a.toml",
                "install.scopes.a = { url = 'https://r.test/n', token = '$T' }",
            )],
            "T=t",
            package,
            "Bearer t",
        ),
        (vec![("bun", "a.toml", "install.registry = 'https://u:p@r.test/n'")], "", package, "u:p"),
        (
            vec![(
                "pip",
                "pip.conf",
                "[global]\r\nextra-index-url =\r\n  https://a.test\r\n  https://u:p%40,@r.test/p/simple\r\n",
            )],
            "",
            WHEEL,
            "u:p@,",
        ),
        (vec![], "PIP_INDEX_URL=https://t@r.test/p/simple/", WHEEL, "t:"),
        (vec![NETRC], "PIP_INDEX_URL=https://u@r.test/p/simple/", WHEEL, "u:p w"),
        (vec![named], "UV_INDEX_MY_OWN_USERNAME=u\nUV_INDEX_MY_OWN_PASSWORD=p", WHEEL, "u:p"),
        (
            vec![],
            "UV_INDEX=a=https://a.test b=https://r.test/p/simple\nUV_INDEX_B_PASSWORD=p",
            WHEEL,
            ":p",
        ),
        (
            vec![index, ("cargo", "credentials", "[registries.my-own]\ntoken = \"Bearer t\"")],
            "",
            IN_INDEX,
            "Bearer t",
        ),
        (
            vec![index, ("cargo", "a.toml", "registries.my-own.token = 'old'")],
            "CARGO_REGISTRIES_MY_OWN_TOKEN=t",
            IN_INDEX,
            "t",
        ),
        (
            vec![("go", "a.env", "GOPROXY=https://a.test|https://u:p@r.test/go,direct")],
            "",
            MODULE,
            "u:p",
        ),
        (vec![NETRC], "GOPROXY=https://r.test/go", MODULE, "u:p w"),
        (vec![("maven", "a.xml", &by_password)], "P=p", JAR, "u:p&"),
        (vec![("maven", "a.xml", &by_header)], "", JAR, "job-token: t"),
    ] {
        let registries = of_user(&files, environment);
        assert_eq!(
            sent(&registries, request).as_deref(),
            Some(expected),
            "{files:?} {environment}"
        );
        assert_eq!(registries.find_for(request).unwrap().named_by, None);
        assert_eq!(sent(&registries, &request.replace("GET", "PUT")), None);
    }
    assert_eq!(
        sent(&of_user(&[NETRC], "GOPROXY=https://a.test/go"), &MODULE.replace("r.test", "a.test")),
        None
    );
}

#[test]
fn only_each_kinds_downloads_count() {
    use downloads::Kind::*;
    for (kind, root, downloads, others) in [
        (
            Python,
            "/p/simple/",
            "/p/simple/a/ /p/simple/a /p/files/a/1/a-1.tar.gz /p/files/a-1-py3-none-any.whl.metadata",
            "/p/ /p/user /p/files/archive.zip /q/a-1.tar.gz /p/simple/a/owners /p/files/../../a-1.zip",
        ),
        (
            Python,
            "/org/app/_packaging/feed/pypi/simple/",
            "/org/12/_packaging/34/pypi/download/a/1/a-1.tar.gz",
            "/other/12/_packaging/34/pypi/download/a/1/a-1.tar.gz /org/_apis/a-1.zip",
        ),
        (
            Cargo,
            "/c/",
            "/c/config.json /c/1/a /c/3/a/abc /c/se/rd/serde",
            "/c/me /c/api/v1/crates /c/1/ab",
        ),
        (
            Go,
            "/",
            "/a.test/%21b/@v/v1.0.0.zip /a.test/b/@latest /sumdb/s.test/lookup/a.test/b@v1.0.0",
            "/api/v1/user /a.test/@v/other /upload",
        ),
        (
            Maven,
            "/m/",
            "/m/g/a/1/a-1.pom.sha1 /m/g/a/maven-metadata.xml /m/g/a/1-SNAPSHOT/a-1-20260101.1-1.jar",
            "/m/api/security/users/me /m/g/a/1/ /n/g/a/1/a-1.jar /m/g/a/1/a-1.jar;a=b",
        ),
    ] {
        for (paths, expected) in [(downloads, true), (others, false)] {
            for path in paths.split(' ') {
                assert_eq!(kind.is_download(root, &hyper::Method::GET, path), expected, "{path}");
            }
        }
    }
}

#[test]
fn a_crate_lies_where_the_registry_says() {
    for (template, path, expected) in [
        ("/api/crates", "/api/crates/a/1.0.0+b/download", true),
        ("/dl/{prefix}/{crate}-{version}.crate?x=1", "/dl/se/rd/serde-1.0.0.crate?x=1", true),
        ("/api/crates", "/api/crates/a/1.0.0/download?sudo=root", false),
        ("/api/crates", "/api/crates/a/owners/download", false),
        ("/api/crates", "/api/other/a/1.0.0/download", false),
    ] {
        assert_eq!(downloads::is_crate(template, path), expected, "{path}");
    }
}

#[test]
fn a_query_keeps_only_what_a_download_needs_and_a_signed_one_gets_no_credential() {
    let query = "sudo=root&format=json&version=1;_method=PUT";
    assert_eq!(downloads::with_harmless_query("/a", query), "/a?format=json");
    let registries = of_user(&[], "PIP_INDEX_URL=https://u:p@r.test/p/simple/");
    assert!(registries.find_for(&format!("{WHEEL}?sha256=1")).is_some());
    assert!(registries.find_for(&format!("{WHEEL}?X-Amz-Signature=1")).is_none());
}

#[test]
fn what_only_the_project_pairs_is_asked_about_by_name() {
    let settings = maven_settings("<username>u</username><password>p</password>", "");
    let pom = "<project><?m2e ignore?><description>a <b>b</b></description><properties><at>r.test</at></properties>\
        <repositories><repository><id>corp</id><url>https://${at}/m</url></repository></repositories></project>";
    let package = "GET https://r.test/n/a";
    for (name, text, request, expected) in [
        ("pom.xml", pom, JAR, Some(("maven:corp", "u:p"))),
        (
            "pyproject.toml",
            "[[tool.uv.index]]\nname = 'own'\nurl = 'https://r.test/p/simple'",
            WHEEL,
            Some(("uv:OWN", ":p")),
        ),
        (
            "requirements.txt",
            "--extra-index-url https://r.test/p/simple # ours",
            WHEEL,
            Some((".netrc", "u:p w")),
        ),
        ("requirements.txt", "-i https://u:${T}@r.test/p/simple", WHEEL, Some(("T", "u:t"))),
        (
            ".cargo/config.toml",
            "registries.own.index = 'sparse+https://r.test/c/'",
            IN_INDEX,
            Some(("cargo:OWN", "c")),
        ),
        (".npmrc", "//r.test/n/:_authToken=${T}", package, Some(("T", "Bearer t"))),
        (".npmrc", "//r.test/n/:_authToken=literal", package, Some((".npmrc", "Bearer literal"))),
        // The box sends what it can read, and chooses no variable that was not offered.
        ("requirements.txt", "-i https://u:open@r.test/p/simple", WHEEL, None),
        (".npmrc", "//r.test/n/:_authToken=${CARGO_REGISTRIES_OWN_TOKEN}", package, None),
        (".npmrc", "//r.test/${T}/:_authToken=literal", "GET https://r.test/t/a", None),
    ] {
        let files = [NETRC, ("maven", "a.xml", &settings)];
        let own = of_user(&files, "UV_INDEX_OWN_PASSWORD=p\nCARGO_REGISTRIES_OWN_TOKEN=c");
        assert!(own.find_for(request).is_none());
        let both = own.with_project_file(name, text, variables("T=t"));
        let found = both.find_for(request);
        assert!(found.is_none_or(|it| it.named_by == Some(name.into())));
        let found = found.map(|it| it.login.label.as_str()).zip(sent(&both, request));
        assert_eq!(found, expected.map(|(label, header)| (label, header.into())), "{text}");
    }
}
