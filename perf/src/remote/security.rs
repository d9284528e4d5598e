//! The flags for TLS and a login.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use skidway_protocol::sasl::{Mechanism, Secret};
use skidway_test_kit::client::{Access, tls_config};

const PASSWORD_VARIABLE: &str = "SKIDWAY_PERF_PASSWORD";

/// What a cluster asks of its clients.
#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct Security {
    /// Use TLS, trusting the system's authorities
    #[arg(long)]
    tls: bool,
    /// Use TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, showing the certificate and key in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_identity: Option<PathBuf>,
    /// Log in as this user, with the password in SKIDWAY_PERF_PASSWORD or --password-file
    #[arg(long)]
    user: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, requires = "user", value_parser = mechanism)]
    mechanism: Option<Mechanism>,
}

fn mechanism(name: &str) -> Result<Mechanism> {
    Mechanism::named(&name.to_ascii_uppercase())
        .context("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
}

impl Security {
    /// Reads the certificates and the password.
    pub(super) fn access(&self) -> Result<Access> {
        let is_encrypted = self.tls || self.tls_ca.is_some() || self.tls_identity.is_some();
        let login = self.user.as_ref().map(|user| self.login(user));
        Ok(Access {
            tls: is_encrypted.then(|| self.tls_config()).transpose()?,
            login: login.transpose()?,
        })
    }

    fn login(&self, user: &str) -> Result<(Mechanism, String, Secret)> {
        let text = match &self.password_file {
            Some(file) => fs::read(file).with_context(|| format!("reading {file:?}"))?,
            None => env::var_os(PASSWORD_VARIABLE)
                .with_context(|| format!("--user needs {PASSWORD_VARIABLE} or --password-file"))?
                .into_vec(),
        };
        let line = text.split(|byte| b"\r\n".contains(byte)).next();
        let password = line.filter(|line| !line.is_empty());
        let password = Secret::new(password.context("the password is empty")?);
        let chosen = self.mechanism.map_or_else(|| mechanism("SCRAM-SHA-512"), Ok);
        Ok((chosen?, user.into(), password))
    }

    fn tls_config(&self) -> Result<Arc<ClientConfig>> {
        let roots = match &self.tls_ca {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        ensure!(!roots.is_empty(), "no authority is trusted; see --tls-ca");
        let Some(file) = &self.tls_identity else {
            return tls_config(roots, None);
        };
        certificates(file)?;
        tls_config(roots, Some(&fs::read(file)?)).with_context(|| format!("reading {file:?}"))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("reading {file:?}"))?;
    ensure!(!found.is_empty(), "{file:?} holds no certificate");
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_is_the_first_line_of_its_file_and_is_never_shown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let security = Security {
            user: Some("alice".into()),
            password_file: Some(file.path().into()),
            ..Security::default()
        };
        let complaint = security.access().unwrap_err().to_string();
        assert_eq!(complaint, "the password is empty");
        fs::write(&file, "two words\r\nmore").unwrap();
        let access = security.access().unwrap();
        assert!(!format!("{access:?}").contains("words"));
        assert_eq!(access.login.unwrap().2.expose(), b"two words");
    }
}
