//! TLS between the command and the sidecar. boto3 sends a bearer token only to an `https` URL.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use crate::net::tls;

/// A certificate for one run, and the variables that make AWS's SDKs trust it.
pub struct Trust {
    pub acceptor: TlsAcceptor,
    /// Each variable and its temporary CA bundle, which is deleted when dropped.
    pub bundles: Vec<(&'static str, NamedTempFile)>,
}

impl Trust {
    /// Each bundle also includes the certificates that were trusted before, because the command
    /// verifies other services against it too. `of_aws` is the bundle in the user's AWS settings.
    pub fn new(of_aws: Option<&Path>) -> Result<Self> {
        let (config, certificate) = tls::for_loopback().context("cannot make a certificate")?;
        let named = |variable| std::env::var_os(variable).map(PathBuf::from);
        let read = |path: Option<PathBuf>| tls::read_pem(&path?).ok();
        let for_boto = read(of_aws.map(Path::to_owned).or_else(|| named("REQUESTS_CA_BUNDLE")));
        let bundles = [
            ("AWS_CA_BUNDLE", for_boto.unwrap_or_else(|| tls::system_roots().into())),
            ("NODE_EXTRA_CA_CERTS", read(named("NODE_EXTRA_CA_CERTS")).unwrap_or_default()),
        ];
        let write = |(variable, before): (_, Vec<u8>)| {
            let mut file = NamedTempFile::with_suffix(".pem")?;
            file.write_all(&[certificate.as_bytes(), &before].concat())?;
            Ok((variable, file))
        };
        let bundles = bundles.into_iter().map(write).collect::<std::io::Result<_>>();
        let bundles = bundles.context("cannot write a temporary file; check TMPDIR")?;
        Ok(Self { acceptor: Arc::new(config).into(), bundles })
    }
}
