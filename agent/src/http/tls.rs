//! The certificate and key of the metrics address.

use std::sync::Arc;

use rustls::{
    Error, ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use super::watched::{Source, Watched};
use crate::config::Http;

pub fn watch(http: &Http) -> Result<Option<Watched<TlsAcceptor>>, String> {
    if !http.has_tls() {
        return Ok(None);
    }
    let sources = vec![
        Source { key: "http.tls_cert_file", path: http.tls_cert_file.clone() },
        Source { key: "http.tls_key_file", path: http.tls_key_file.clone() },
    ];
    Watched::start(sources, |files, pem| acceptor((&files[0], &pem[0]), (&files[1], &pem[1])))
        .map(Some)
}

/// The PEM reader's errors are left out, since they can quote the file.
fn acceptor(
    (chain_file, chain): (&Source, &[u8]),
    (key_file, key): (&Source, &[u8]),
) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| {
        chain_file.blame("it is not a certificate chain in PEM; give the server's certificate, then any intermediate ones")
    })?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| {
        key_file.blame("it has no private key in PEM; give one without a passphrase")
    })?;
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and easy to build"
    )]
    let provider = Arc::new(ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| match error {
            Error::InconsistentKeys(_) => key_file.blame(format!(
                "it is not the key of the first certificate in {}; give a matching pair",
                chain_file.path.display()
            )),
            Error::InvalidCertificate(_) => {
                chain_file.blame(format!("{error}; give an X.509 version 3 certificate"))
            }
            _ => key_file.blame(format!(
                "{error}; give an RSA key of 2048 to 4096 bits, or a P-256, P-384 or Ed25519 key"
            )),
        })?;
    Ok(Arc::new(config).into())
}
