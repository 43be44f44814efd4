//! Whom a route trusts, and who it says it is.

use std::{path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem, pem::PemObject},
};

use crate::config::otlp::Route;

pub fn configure(route: &Route) -> Result<ClientConfig, String> {
    #[expect(deprecated, reason = "ring is the agent's only provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    if !route.is_secure() {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let builder = builder.with_root_certificates(roots(route.ca_file.as_deref())?);
    let Some((chain, key)) = &route.identity else { return Ok(builder.with_no_client_auth()) };
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| unreadable("otlp.key_file", key, "unencrypted private key", &error))?;
    builder.with_client_auth_cert(certificates("otlp.cert_file", chain)?, private).map_err(
        |error| {
            format!(
                "otlp.key_file: {} can't be used with {}: {error}",
                key.display(),
                chain.display()
            )
        },
    )
}

fn roots(file: Option<&Path>) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        Some(file) => certificates("otlp.ca_file", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    match file {
        _ if !roots.is_empty() => Ok(roots),
        Some(file) => Err(format!("otlp.ca_file: {} has no valid certificate", file.display())),
        None => Err("the OTLP endpoint uses TLS, and this system has no CA certificates; install them, or set otlp.ca_file".into()),
    }
}

fn certificates(key: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unreadable(key, file, "certificate", &error))
}

fn unreadable(key: &str, file: &Path, wanted: &str, error: &pem::Error) -> String {
    match error {
        pem::Error::Io(error) => format!("{key}: can't read {}: {error}", file.display()),
        // The other errors quote the file.
        _ => format!("{key}: {} has no {wanted} in PEM format", file.display()),
    }
}
