//! The node's certificates, kept up to date with their files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{io, thread};

use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore};
use rustls::{ServerConfig, ServerConnection, version};
use skidway_client::pem::{self, PemError, certificates};
use skidway_host::TlsEnd;
use skidway_settings::{ClientAuth, Settings, Tls};

use crate::secrets::read_small_file;

/// How often the files are read again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Why a file can't be used. It never quotes the file, which may hold a key.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {reason}")]
pub(crate) struct TlsError {
    path: PathBuf,
    reason: String,
}

fn unusable<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |reason| TlsError {
        path: path.into(),
        reason: reason.to_string(),
    }
}

/// What every port with TLS presents and trusts.
pub(crate) struct Keyring {
    ports: Vec<Port>,
}

struct Port {
    /// None for the peer port.
    listener: Option<String>,
    tls: Tls,
    /// Locked once a handshake, to take a reference.
    configs: RwLock<Configs>,
}

#[derive(Clone)]
struct Configs {
    accepting: Arc<ServerConfig>,
    dialling: Arc<ClientConfig>,
    source: Arc<Files>,
}

/// The contents of a port's files.
#[derive(PartialEq)]
struct Files {
    chain: Vec<u8>,
    key: Vec<u8>,
    trusted: Vec<u8>,
}

impl Keyring {
    pub(crate) fn load(settings: &Settings) -> Result<Arc<Self>, TlsError> {
        let listeners = settings.listeners().into_iter();
        let for_clients = listeners.map(|it| (Some(it.name), it.tls));
        let mut ports = Vec::new();
        for (listener, tls) in for_clients.chain([(None, settings.peer_tls())]) {
            if let Some(tls) = tls {
                ports.push(Port {
                    configs: RwLock::new(Configs::new(&tls, Files::read(&tls)?)?),
                    tls,
                    listener,
                });
            }
        }
        Ok(Arc::new(Self { ports }))
    }

    /// Starts the thread that notices changed files. Connections keep what they started with.
    pub(crate) fn keep_fresh(self: Arc<Self>) -> io::Result<()> {
        if self.ports.is_empty() {
            return Ok(());
        }
        let mut complaints = vec![None; self.ports.len()];
        let watch = move || {
            loop {
                thread::sleep(RELOAD_INTERVAL);
                for (port, last) in self.ports.iter().zip(&mut complaints) {
                    let complaint = port.reload().err().map(|error| error.to_string());
                    if let Some(new) = complaint.as_ref().filter(|_| complaint != *last) {
                        tracing::warn!("{new}; keeping the earlier certificates");
                    }
                    *last = complaint;
                }
            }
        };
        let thread = thread::Builder::new().name("certificates".into());
        thread.spawn(watch).map(drop)
    }

    /// The state of a connection whose handshake is yet to come.
    pub(super) fn begin(&self, end: TlsEnd<'_>) -> io::Result<Connection> {
        let listener = match end {
            TlsEnd::Listener(name) => Some(name),
            TlsEnd::PeerPort | TlsEnd::CallerOf(_) => None,
        };
        let port = (self.ports.iter()).find(|port| port.listener.as_deref() == listener);
        let configs = port.ok_or(io::ErrorKind::Unsupported)?.configs();
        let connection = match end {
            TlsEnd::CallerOf(host) => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                ClientConnection::new(configs.dialling, name).map(Connection::from)
            }
            _ => ServerConnection::new(configs.accepting).map(Connection::from),
        };
        connection.map_err(io::Error::other)
    }
}

impl Port {
    fn configs(&self) -> Configs {
        self.configs.read().expect("a panic aborts").clone()
    }

    fn reload(&self) -> Result<(), TlsError> {
        let files = Files::read(&self.tls)?;
        if files != *self.configs().source {
            let configs = Configs::new(&self.tls, files)?;
            *self.configs.write().expect("a panic aborts") = configs;
            let name = self.listener.as_deref().unwrap_or("the peer port");
            tracing::info!("reloaded the certificates of {name}");
        }
        Ok(())
    }
}

impl Files {
    fn read(tls: &Tls) -> Result<Self, TlsError> {
        let read = |path: &Path| read_small_file(path).map_err(unusable(path));
        let trusted = tls.truststore.as_deref().map(read).transpose()?;
        Ok(Self {
            chain: read(&tls.keystore)?,
            key: read(&tls.key)?,
            trusted: trusted.unwrap_or_default(),
        })
    }
}

impl Configs {
    fn new(tls: &Tls, files: Files) -> Result<Self, TlsError> {
        let chain = certificates(&files.chain).map_err(unusable(&tls.keystore))?;
        let key = private_key(&files.key).map_err(unusable(&tls.key))?;
        let versions = [
            tls.versions.tls13.then_some(&version::TLS13),
            tls.versions.tls12.then_some(&version::TLS12),
        ];
        let versions = Vec::from_iter(versions.into_iter().flatten());
        #[allow(deprecated, reason = "the other provider needs cmake to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = Arc::new(RootCertStore::empty());
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some(path) = &tls.truststore {
            roots = Arc::new(authorities(&files.trusted).map_err(unusable(path))?);
            let builder =
                WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
            let built = match tls.client_auth {
                ClientAuth::None => Ok(verifier),
                ClientAuth::Requested => builder.allow_unauthenticated().build(),
                ClientAuth::Required => builder.build(),
            };
            verifier = built.map_err(unusable(path))?;
        }
        let mismatch = |error| match error {
            rustls::Error::InconsistentKeys(_) => {
                unusable(&tls.keystore)("its first certificate is not the private key's")
            }
            error => unusable(&tls.keystore)(error),
        };
        let mut accepting = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&versions)
            .expect("ring has both versions")
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(mismatch)?;
        // Connections last long, and a resumed one would outlive its certificate.
        accepting.session_storage = Arc::new(NoServerSessionStorage {});
        accepting.send_tls13_tickets = 0;
        let dialling = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .expect("ring has both versions")
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .map_err(mismatch)?;
        Ok(Self {
            accepting: Arc::new(accepting),
            dialling: Arc::new(dialling),
            source: Arc::new(files),
        })
    }
}

fn authorities(file: &[u8]) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(file).map_err(|error| error.to_string())? {
        roots.add(certificate).map_err(|error| error.to_string())?;
    }
    Ok(roots)
}

fn private_key(file: &[u8]) -> Result<PrivateKeyDer<'static>, String> {
    pem::private_key(file).map_err(|error| match error {
        PemError::NoKey => format!("{error}; add the key, or name its file in ssl.key.location"),
        _ => error.to_string(),
    })
}
