//! Signs a request with AWS's Signature Version 4.

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use ring::hmac;

use crate::base::config::digest;
use crate::base::error::{Context, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub struct AwsSigner {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
    pub region: String,
    pub service: &'static str,
}

impl AwsSigner {
    /// The headers that sign this request. It must have no other header that starts with `x-amz-`.
    pub fn headers(
        &self,
        (method, host, uri): (&Method, &str, &Uri),
        body: &[u8],
        now: Timestamp,
    ) -> Result<Vec<(HeaderName, HeaderValue)>> {
        let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut signed = vec![("host", host), ("x-amz-date", &time)];
        signed.extend(self.token.as_deref().map(|token| ("x-amz-security-token", token)));
        let names = signed.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
        let lines: String = signed.iter().map(|(name, it)| format!("{name}:{it}\n")).collect();
        let (path, query) = (canonical_path(uri), canonical_query(uri));
        let request = format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{}", digest(body));

        let scope = [&time[..8], &self.region, self.service, "aws4_request"];
        let to_sign =
            format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), digest(request.as_bytes()));
        let first_key = format!("AWS4{}", self.secret).into_bytes();
        let signature = scope.into_iter().chain([&*to_sign]).fold(first_key, |key, text| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().into()
        });
        let signature = crate::base::text::hex(&signature);
        let (id, scope) = (&self.id, scope.join("/"));
        let authorization = format!(
            "{ALGORITHM} Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
        );

        let own = signed[1..].iter().map(|&(name, it)| (HeaderName::from_static(name), it));
        own.chain([(AUTHORIZATION, &*authorization)])
            .map(|(name, value)| Ok((name, value.parse().context("cannot use the AWS keys")?)))
            .collect()
    }
}

/// Every service but S3 encodes the path once more than it is sent.
fn canonical_path(uri: &Uri) -> String {
    let encoded =
        uri.path().split('/').map(|it| percent_encode(it.as_bytes(), RESERVED).to_string());
    encoded.collect::<Vec<_>>().join("/")
}

fn canonical_query(uri: &Uri) -> String {
    let encoded =
        |text| percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), RESERVED).to_string();
    let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (encoded(name), encoded(value))).collect();
    pairs.sort();
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}

/// The expected signature is the one that botocore gives for this request.
#[cfg(test)]
#[test]
fn a_signature_is_the_one_that_aws_computes() {
    let signer = AwsSigner {
        id: "MADEUPID".into(),
        secret: "made-up-secret".into(),
        token: Some("made-up-token".into()),
        region: "eu-west-1".into(),
        service: "bedrock",
    };
    let uri = "/model/arn%3Aaws:x%2Fy/invoke?b=2&a=x%20y".parse().unwrap();
    let now = "2026-01-02T03:04:05Z".parse().unwrap();
    let headers = signer.headers((&Method::POST, "bedrock.example", &uri), b"{}", now).unwrap();
    assert_eq!(
        headers[2].1,
        "AWS4-HMAC-SHA256 Credential=MADEUPID/20260102/eu-west-1/bedrock/aws4_request, \
         SignedHeaders=host;x-amz-date;x-amz-security-token, \
         Signature=095dbee23f74cde2aa1793ab118dbacfc3de52236c0d5260b76814c6181ba78b"
    );
}
