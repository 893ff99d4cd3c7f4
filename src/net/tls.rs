//! The certificates that faultdeck trusts, and those that it shows.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use crate::model::encoding::unmarked;

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(unmarked(&pem).to_vec())
}

/// Trusts the authorities in `ca_file`, and the system's if `of_system`.
pub fn trusting(
    of_system: bool,
    ca_file: Option<&Path>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs only a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(of_system, ca_file)?))
}

/// Shows the server the certificates in one PEM file, whose private key is in another.
pub fn identified(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    certificate: &Path,
    key: &Path,
) -> Result<ClientConfig> {
    let chain = CertificateDer::pem_slice_iter(&read_pem(certificate)?).flatten().collect();
    let private = PrivateKeyDer::from_pem_slice(&read_pem(key)?).ok();
    let private = private.with_context(|| {
        format!("{} holds no unencrypted private key in PEM form", key.display())
    })?;
    builder.with_client_auth_cert(chain, private).context("the key does not fit the certificate")
}

fn roots(of_system: bool, ca_file: Option<&Path>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_file {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&read_pem(path)?).flatten());
        ensure!(!roots.is_empty(), "{} holds no certificate in PEM form", path.display());
    }
    if of_system {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    Ok(roots)
}
