use super::*;

fn header(npmrc: &str, request: &str) -> Option<String> {
    let lookup = |name: &str| (name == "TOKEN").then(|| "from-env".to_owned());
    let (method, uri) = request.split_once(' ').unwrap();
    let uri: hyper::Uri = uri.parse().unwrap();
    let (target, method) = (Endpoint::from_uri(&uri).unwrap(), method.parse().unwrap());
    let registries = Registries::of(npmrc, &lookup);
    Some(registries.header_for(&target, &method, uri.path())?.to_str().unwrap().to_owned())
}

#[test]
fn tokens_are_read_as_npm_reads_them() {
    for (npmrc, expected) in [
        ("//r.test/:_authToken=abc", Some("Bearer abc")),
        ("  //r.test/:_authToken = \"abc\" ; mine\r\n", Some("Bearer abc")),
        ("//r.test:_authToken=abc # mine", Some("Bearer abc")),
        ("//r.test/:_authToken=old\n//r.test/:_authToken=new", Some("Bearer new")),
        ("//r.test/:_authToken=${TOKEN}${UNSET?}", Some("Bearer from-env")),
        ("//r.test/:_auth=dTpw", Some("Basic dTpw")),
        ("//r.test/:username=u\n//r.test/:_password=cA==", Some("Basic dTpw")),
        ("//r.test/:_authToken=${UNSET}", None),
        ("; //r.test/:_authToken=abc", None),
        ("_authToken=abc", None),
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
