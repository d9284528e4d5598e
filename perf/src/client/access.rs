//! How a broker is reached: with or without TLS and a login.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use skidway_protocol::sasl::{Mechanism, Secret};

use super::login::Login;
use super::{Connection, Endpoint, Transport};

const PASSWORD_VARIABLE: &str = "SKIDWAY_PERF_PASSWORD";

/// What a cluster asks of its clients.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Security {
    /// Use TLS, trusting the system's authorities
    #[arg(long)]
    pub tls: bool,
    /// Use TLS, trusting the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, showing the certificate and key in this PEM file
    #[arg(long, value_name = "FILE")]
    pub tls_identity: Option<PathBuf>,
    /// Log in as this user, with the password in SKIDWAY_PERF_PASSWORD or --password-file
    #[arg(long)]
    pub user: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "user")]
    pub password_file: Option<PathBuf>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, requires = "user", value_parser = mechanism)]
    pub mechanism: Option<Mechanism>,
}

fn mechanism(name: &str) -> Result<Mechanism> {
    Mechanism::named(&name.to_ascii_uppercase())
        .context("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
}

impl Security {
    /// Reads the certificates and the password.
    pub fn access(&self) -> Result<Access> {
        let is_encrypted = self.tls || self.tls_ca.is_some() || self.tls_identity.is_some();
        let login = self.user.as_ref().map(|user| self.login(user));
        Ok(Access {
            tls: is_encrypted.then(|| self.tls_config()).transpose()?,
            login: login.transpose()?,
        })
    }

    fn login(&self, user: &str) -> Result<Login> {
        let text = match &self.password_file {
            Some(file) => fs::read(file).with_context(|| format!("reading {file:?}"))?,
            None => env::var_os(PASSWORD_VARIABLE)
                .with_context(|| format!("--user needs {PASSWORD_VARIABLE} or --password-file"))?
                .into_vec(),
        };
        let line = text.split(|byte| b"\r\n".contains(byte)).next();
        let password = line.filter(|line| !line.is_empty());
        Ok(Login {
            mechanism: (self.mechanism).map_or_else(|| mechanism("SCRAM-SHA-512"), Ok)?,
            user: user.into(),
            password: Secret::new(password.context("the password is empty")?),
        })
    }

    fn tls_config(&self) -> Result<Arc<ClientConfig>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.tls_ca {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(!roots.is_empty(), "no authority is trusted; see --tls-ca");
        #[allow(deprecated, reason = "the other provider needs cmake to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        Ok(Arc::new(match &self.tls_identity {
            Some(file) => {
                let key = PrivateKeyDer::from_pem_file(file);
                let key = key.with_context(|| format!("reading a private key from {file:?}"))?;
                builder.with_client_auth_cert(certificates(file)?, key)?
            }
            None => builder.with_no_client_auth(),
        }))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("reading {file:?}"))?;
    ensure!(!found.is_empty(), "{file:?} holds no certificate");
    Ok(found)
}

/// A way to connect. The default has neither TLS nor a login.
#[derive(Clone, Debug, Default)]
pub struct Access {
    tls: Option<Arc<ClientConfig>>,
    login: Option<Login>,
}

impl Access {
    pub(super) fn connect(&self, broker: &Endpoint, timeout: Duration) -> Result<Connection> {
        let mut transport = Transport::open(broker.address, timeout)?;
        if let Some(config) = &self.tls {
            let name = ServerName::try_from(broker.host.clone())?;
            (transport.encrypt(ClientConnection::new(config.clone(), name)?))
                .with_context(|| format!("starting TLS with {}", broker.address))?;
        }
        let mut connection = Connection::over(transport);
        if let Some(login) = &self.login {
            (login.perform(&mut connection))
                .with_context(|| format!("logging in as {:?}", login.user))?;
        }
        Ok(connection)
    }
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
        assert_eq!(access.login.unwrap().password.expose(), b"two words");
    }
}
