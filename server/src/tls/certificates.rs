//! The node's certificates, kept up to date with their files.

use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{fmt, io, thread};

use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, Connection};
use rustls::{ServerConfig, ServerConnection, version};
use skidway_host::TlsEnd;
use skidway_linux::read_small_file;
use skidway_security::Secret;
use skidway_settings::{ClientAuth, Settings, StoreSource, Tls};
use skidway_tls::{ClientVerifier, Passwords, StoreError, Trust, provider, read_identity};

use super::dates::{self, ChainDates};

/// How often the files are read again.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Why a file can't be used. It never quotes the file, which may hold a key.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {store} for TLS: {reason}")]
pub(crate) struct TlsError {
    store: String,
    reason: String,
}

fn unusable<E: ToString>(store: &StoreSource) -> impl Fn(E) -> TlsError {
    move |reason| TlsError { store: store.to_string(), reason: reason.to_string() }
}

/// What every port with TLS presents and trusts.
pub(crate) struct Certificates {
    ports: Vec<TlsPort>,
}

#[derive(PartialEq)]
enum PortName {
    Listener(String),
    Peer,
    Http,
}

struct TlsPort {
    name: PortName,
    tls: Tls,
    /// Locked briefly at each handshake, to clone it.
    configs: RwLock<RustlsConfigs>,
}

#[derive(Clone)]
struct RustlsConfigs {
    server: Arc<ServerConfig>,
    client: Arc<ClientConfig>,
    source: Arc<StoreFiles>,
    dates: ChainDates,
}

/// The contents of a port's files.
#[derive(PartialEq)]
struct StoreFiles {
    chain: Vec<u8>,
    key: Vec<u8>,
    trusted: Vec<u8>,
}

impl Certificates {
    pub(crate) fn load(settings: &Settings) -> Result<Arc<Self>, TlsError> {
        let listeners = settings.listeners().into_iter();
        let for_clients = listeners.map(|it| (PortName::Listener(it.name), it.tls));
        let others = [(PortName::Peer, settings.peer_tls()), (PortName::Http, settings.http_tls())];
        let mut ports = Vec::new();
        for (name, tls) in for_clients.chain(others) {
            if let Some(tls) = tls {
                let configs = RwLock::new(RustlsConfigs::new(&tls, StoreFiles::read(&tls)?)?);
                ports.push(TlsPort { name, tls, configs });
            }
        }
        Ok(Arc::new(Self { ports }))
    }

    /// Fails unless every certificate is valid now.
    pub(crate) fn check_dates(&self) -> Result<(), TlsError> {
        self.ports.iter().try_for_each(TlsPort::check_dates)
    }

    /// Fails if expired certificates would lock out the other nodes, or the clients of all the
    /// `listeners`. A rolling restart then stops at its first node. A node that can still serve
    /// some clients starts.
    pub(crate) fn check_can_serve(&self, listeners: usize) -> Result<(), TlsError> {
        let has_expired = |port: &&TlsPort| port.configs().dates.leaf_has_expired(dates::now());
        let expired = Vec::from_iter(self.ports.iter().filter(has_expired));
        let is_listener = |port: &TlsPort| matches!(port.name, PortName::Listener(_));
        let has_no_clients = expired.iter().filter(|it| is_listener(it)).count() == listeners;
        expired
            .into_iter()
            .filter(|it| it.name == PortName::Peer || is_listener(it) && has_no_clients)
            .try_for_each(TlsPort::check_dates)
    }

    /// For each port, the seconds until the first certificate of its chain expires.
    pub(crate) fn seconds_to_expiry(&self) -> impl Iterator<Item = (&str, i64)> {
        self.ports.iter().map(|port| {
            // The names of listeners are in capitals.
            let label = match &port.name {
                PortName::Listener(name) => name.as_str(),
                PortName::Peer => "peer",
                PortName::Http => "http",
            };
            (label, port.configs().dates.seconds_left(dates::now()))
        })
    }

    /// Starts the thread that reloads changed files. Open connections keep their certificates.
    pub(crate) fn reload_in_background(self: Arc<Self>) -> io::Result<()> {
        if self.ports.is_empty() {
            return Ok(());
        }
        let mut logged = vec![[None, None]; self.ports.len()];
        let watch = move || {
            loop {
                for (port, [of_files, of_dates]) in self.ports.iter().zip(&mut logged) {
                    let name = &port.name;
                    if let Some(error) = if_new(port.reload(), of_files) {
                        tracing::warn!("{error}; keeping the earlier certificates of {name}");
                    }
                    if let Some(error) = if_new(port.check_dates(), of_dates) {
                        tracing::error!("{error}; connections to {name} may fail meanwhile");
                    }
                }
                thread::sleep(RELOAD_INTERVAL);
            }
        };
        thread::Builder::new().name("certificates".into()).spawn(watch).map(drop)
    }

    /// The configuration for the HTTP port's next handshake, if that port has TLS.
    pub(crate) fn for_http(&self) -> Option<(Arc<ServerConfig>, &Tls)> {
        let port = self.ports.iter().find(|port| port.name == PortName::Http)?;
        Some((port.configs().server, &port.tls))
    }

    /// A new rustls connection, before its handshake.
    pub(super) fn begin(&self, end: TlsEnd<'_>) -> io::Result<Connection> {
        let port = self.ports.iter().find(|port| match (&port.name, &end) {
            (PortName::Listener(name), TlsEnd::Listener(wanted)) => name == wanted,
            (PortName::Peer, TlsEnd::PeerPort | TlsEnd::CallerOf(_)) => true,
            _ => false,
        });
        let configs = port.ok_or(io::ErrorKind::Unsupported)?.configs();
        let connection = match end {
            TlsEnd::CallerOf(host) => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                ClientConnection::new(configs.client, name).map(Connection::from)
            }
            _ => ServerConnection::new(configs.server).map(Connection::from),
        };
        connection.map_err(io::Error::other)
    }
}

/// The error in `result`, unless it is the same as the `last`.
fn if_new(result: Result<(), TlsError>, last: &mut Option<String>) -> Option<&String> {
    let before = std::mem::replace(last, result.err().map(|error| error.to_string()));
    last.as_ref().filter(|_| before != *last)
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Listener(name) => name,
            Self::Peer => "the peer port",
            Self::Http => "the HTTP port",
        })
    }
}

impl TlsPort {
    fn configs(&self) -> RustlsConfigs {
        self.configs.read().expect("a panic aborts").clone()
    }

    fn check_dates(&self) -> Result<(), TlsError> {
        self.configs().dates.check(dates::now()).map_err(unusable(&self.tls.keystore))
    }

    /// Files that are refused still differ from those in use, so each call tries them again.
    fn reload(&self) -> Result<(), TlsError> {
        let (files, current) = (StoreFiles::read(&self.tls)?, self.configs());
        if files == *current.source {
            return Ok(());
        }
        let configs = RustlsConfigs::new(&self.tls, files)?;
        if configs.source.chain != current.source.chain {
            let checked = configs.dates.check_replaces(&current.dates, dates::now());
            checked.map_err(unusable(&self.tls.keystore))?;
        }
        let (name, until) = (&self.name, configs.dates.expiry());
        *self.configs.write().expect("a panic aborts") = configs;
        tracing::info!("reloaded the certificates of {name}, which are valid until {until}");
        Ok(())
    }
}

impl StoreFiles {
    fn read(tls: &Tls) -> Result<Self, TlsError> {
        let read = |store: &StoreSource| match store {
            StoreSource::File(path) => read_small_file(path).map_err(unusable(store)),
            StoreSource::Inline(_, text) => Ok(text.expose().into()),
        };
        let trusted = tls.truststore.as_ref().map(read).transpose()?.unwrap_or_default();
        Ok(Self { chain: read(&tls.keystore)?, key: read(&tls.key)?, trusted })
    }
}

impl RustlsConfigs {
    fn new(tls: &Tls, files: StoreFiles) -> Result<Self, TlsError> {
        let passwords =
            Passwords { store: text(&tls.keystore_password), key: text(&tls.key_password) };
        let identity = read_identity(&files.chain, &files.key, passwords).map_err(|error| {
            let store = if error.is_about_key() { &tls.key } else { &tls.keystore };
            unusable(store)(with_hint(error, "ssl.keystore.password"))
        })?;
        let dates = ChainDates::of(&identity.cert).map_err(unusable(&tls.keystore))?;
        let identity = Arc::new(SingleCertAndKey::from(identity));
        let trust = Arc::new(match &tls.truststore {
            Some(store) => Trust::read(&files.trusted, text(&tls.truststore_password))
                .map_err(|error| unusable(store)(with_hint(error, "ssl.truststore.password")))?,
            None => Trust::default(),
        });
        let versions = [
            tls.versions.tls13.then_some(&version::TLS13),
            tls.versions.tls12.then_some(&version::TLS12),
        ];
        let versions = Vec::from_iter(versions.into_iter().flatten());
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&versions)
            .expect("ring has both versions");
        let server = match tls.client_auth {
            ClientAuth::None => server.with_no_client_auth(),
            asked => server.with_client_cert_verifier(Arc::new(ClientVerifier {
                trust: Arc::clone(&trust),
                is_required: asked == ClientAuth::Required,
            })),
        };
        let mut server = server.with_cert_resolver(Arc::clone(&identity) as _);
        // No session resumption: connections are long-lived, and a resumed one could outlive its
        // certificate.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&versions)
            .expect("ring has both versions")
            .dangerous()
            .with_custom_certificate_verifier(trust)
            .with_client_cert_resolver(identity);
        Ok(Self { server: server.into(), client: client.into(), source: files.into(), dates })
    }
}

/// A password comes from a setting, so it is always valid UTF-8.
fn text(password: &Option<Secret>) -> &str {
    let bytes = password.as_ref().map_or(&[][..], Secret::expose);
    str::from_utf8(bytes).unwrap_or_default()
}

/// `password` is the setting that opens the store.
fn with_hint(error: StoreError, password: &str) -> String {
    match error {
        StoreError::NoKey => format!("{error}; add the key, or name its file in ssl.key.location"),
        StoreError::NoPassword | StoreError::WrongPassword => format!("{error}; see {password}"),
        StoreError::NoKeyPassword | StoreError::WrongKeyPassword => {
            format!("{error}; see ssl.key.password")
        }
        _ => error.to_string(),
    }
}
