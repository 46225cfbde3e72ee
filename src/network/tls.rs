//! TLS toward servers, trusting what the host trusts.

use std::any::Any;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::dialer::Stream;
use super::read_ahead::ReadAhead;
use crate::base::error::{Context, Error, Result};
use crate::base::net::Host;

#[derive(Clone)]
pub(super) struct Tls {
    instead_of_system: Option<PathBuf>,
    extra: Option<PathBuf>,
    /// The bundles that the user has given to single tools, in whose place boxgate connects.
    pub of_tools: OnceLock<Vec<PathBuf>>,
    /// Created on first use, since reading the system's certificates would slow every start.
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub fn from_env(lookup: &impl Fn(&str) -> Option<String>) -> Self {
        let path = |name| lookup(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let (instead_of_system, extra) = (path("SSL_CERT_FILE"), path("NODE_EXTRA_CA_CERTS"));
        Self { instead_of_system, extra, of_tools: OnceLock::new(), connector: OnceCell::new() }
    }

    pub async fn secure(&self, stream: Stream, host: &Host, protocols: &[&[u8]]) -> Result<Stream> {
        let doing = format!("TLS with {host} failed");
        let name = match host {
            Host::Address(address) => ServerName::from(*address),
            name => ServerName::try_from(name.to_string()).context(&doing)?,
        };
        let connector = self.connector.get_or_try_init(|| async {
            let tls = self.clone();
            tokio::task::spawn_blocking(move || tls.new_connector()).await.context(&doing)?
        });
        // By itself, rustls would read 4 KiB at a time.
        let stream: Stream = Box::new(ReadAhead::new(stream));
        let protocols = protocols.iter().map(|name| name.to_vec()).collect();
        let stream =
            connector.await?.with_alpn(protocols).connect(name, stream).await.map_err(|cause| {
                let error = Error::new(format!("{doing}: {cause}"));
                match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                        error.fix(
                            "if your network has its own CA, name its file in NODE_EXTRA_CA_CERTS",
                        )
                    }
                    _ => error,
                }
            })?;
        Ok(Box::new(stream))
    }

    fn new_connector(&self) -> Result<TlsConnector> {
        let base = match &self.instead_of_system {
            Some(file) => load_certs_from_paths(Some(file), None),
            None => load_native_certs(),
        };
        let mut store = RootCertStore::empty();
        let more = self.extra.iter().chain(self.of_tools.get().into_iter().flatten());
        for loaded in more.map(|file| load_certs_from_paths(Some(file), None)).chain([base]) {
            for error in loaded.errors {
                tracing::warn!("cannot load CA certificates: {error}");
            }
            store.add_parsable_certificates(loaded.certs);
        }
        if store.is_empty() {
            return Err(Error::new("found no CA certificates")
                .fix("install the ca-certificates package, or name a bundle in SSL_CERT_FILE"));
        }
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .context("cannot set up TLS")?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

/// The protocol that the server chose, if the stream has TLS.
pub(super) fn protocol_of(stream: &Stream) -> Option<&[u8]> {
    let stream: &TlsStream<Stream> = (&**stream as &dyn Any).downcast_ref()?;
    stream.get_ref().1.alpn_protocol()
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc"
)]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
