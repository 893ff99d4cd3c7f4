//! The certificates that faultdeck trusts, and those that it presents.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};

use crate::model::encoding::unmarked;

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(unmarked(&pem).to_vec())
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Settings for an HTTP server on 127.0.0.1, and its new certificate in PEM form. The key is
/// never written anywhere.
pub fn for_loopback() -> Result<(ServerConfig, String)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key)?;
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
    Ok((config, made.cert.pem()))
}

/// The system's authorities in PEM form.
pub fn system_roots() -> String {
    let encode =
        |root: &CertificateDer<'_>| pem::encode(&pem::Pem::new("CERTIFICATE", root.to_vec()));
    rustls_native_certs::load_native_certs().certs.iter().map(encode).collect()
}

/// Trusts the authorities in `ca_file`, and the system's if `of_system`.
pub fn trusting(
    of_system: bool,
    ca_file: Option<&Path>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(of_system, ca_file)?))
}

/// Adds a client certificate, from a PEM file with its chain and another with its private key.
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
