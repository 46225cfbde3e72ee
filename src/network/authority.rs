//! The certificate authority of one box. Its key never leaves boxgate's memory, and nothing but
//! that box trusts it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::tls;
use crate::base::error::{Context, Result};
use crate::base::net::Host;

const DOING: &str = "cannot make a certificate for the box";
/// A wildcard in a rule lets the box pick any number of names.
const MAX_KEPT: usize = 256;

type HostAndProtocol = (Host, &'static [u8]);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    issued: Mutex<HashMap<HostAndProtocol, Arc<ServerConfig>>>,
    /// The certificate that the box is given to trust.
    pub pem: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut details = CertificateParams::default();
        // OpenSSL finds an authority by its name, so two boxes must not share one.
        let name = format!("boxgate, for box {}", uuid::Uuid::now_v7());
        details.distinguished_name.push(DnType::CommonName, name);
        details.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        details.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).context(DOING)?;
        let certificate = details.self_signed(&key).context(DOING)?;
        // 48 bytes make the 64 characters of a line.
        let lines = certificate.der().chunks(48).map(|bytes| STANDARD.encode(bytes) + "\n");
        let lines: String = lines.collect();
        let pem = format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n");
        Ok(Self { issuer: Issuer::new(details, key), issued: Mutex::default(), pem })
    }

    /// The settings of a TLS server that is `host`, and speaks the ALPN `protocol`.
    pub fn server(&self, host: &Host, protocol: &'static [u8]) -> Result<Arc<ServerConfig>> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = issued.get(&(host.clone(), protocol)) {
            return Ok(config.clone());
        }
        if issued.len() >= MAX_KEPT {
            issued.clear();
        }
        let mut config = self.issue(host)?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(issued.entry((host.clone(), protocol)).or_insert(config.into()).clone())
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig> {
        let mut names = vec![host.to_string().replace(['[', ']'], "")];
        if host.is_loopback() {
            names.extend(["127.0.0.1".into(), "::1".into()]);
        }
        // Through a proxy, npm checks a server that has only an IP address against this name.
        if !matches!(host, Host::Name(_)) {
            names.push("localhost".into());
        }
        let mut details = CertificateParams::new(names).context(DOING)?;
        details.distinguished_name.push(DnType::CommonName, "boxgate");
        details.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 refuses a certificate without this.
        details.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).context(DOING)?;
        let certificate = details.signed_by(&key, &self.issuer).context(DOING)?.der().clone();
        ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .context(DOING)?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )
            .context(DOING)
    }
}
