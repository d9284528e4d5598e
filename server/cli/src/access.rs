//! How a command encrypts its connections and logs in. No flag takes a password.

mod properties;

use std::path::{Path, PathBuf};
use std::{env, fmt};

use clap::Args;
use skidway_client::{Error, Login, Mechanism, Tls};
use skidway_linux::read_small_file;
use skidway_security::Secret;
use skidway_tls::StoreError;

use crate::failure::{Failure, Result};
use crate::password::{self, Password};

/// The environment variables that the commands read. Those for TLS and logins have `CLIENT` in their
/// names, so that nobody takes them for settings that protect a node.
pub const VARIABLES: [&str; 14] = [
    "SKIDWAY_BOOTSTRAP",
    "SKIDWAY_CLIENT_TLS",
    "SKIDWAY_CLIENT_TLS_CA",
    "SKIDWAY_CLIENT_TLS_CERT",
    "SKIDWAY_CLIENT_TLS_KEY",
    "SKIDWAY_CLIENT_TLS_PASSWORD",
    "SKIDWAY_CLIENT_TLS_PASSWORD_FILE",
    "SKIDWAY_CLIENT_TLS_CA_PASSWORD",
    "SKIDWAY_CLIENT_TLS_CA_PASSWORD_FILE",
    "SKIDWAY_CLIENT_USER",
    "SKIDWAY_CLIENT_PASSWORD",
    "SKIDWAY_CLIENT_PASSWORD_FILE",
    "SKIDWAY_CLIENT_MECHANISM",
    "SKIDWAY_CLIENT_CONFIG",
];

#[derive(Debug, Args)]
#[command(next_help_heading = "TLS and login")]
pub(crate) struct Flags {
    /// Use TLS, and trust the system's authorities [default: $SKIDWAY_CLIENT_TLS]
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, and trust only the certificates in this PEM, PKCS #12 or JKS file
    /// [default: $SKIDWAY_CLIENT_TLS_CA]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and present the client certificate in this PEM, PKCS #12 or JKS file
    /// [default: $SKIDWAY_CLIENT_TLS_CERT]
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, unless that is in the same file [default: $SKIDWAY_CLIENT_TLS_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// A file with the password of that key, or of its store
    /// [default: $SKIDWAY_CLIENT_TLS_PASSWORD_FILE, or $SKIDWAY_CLIENT_TLS_PASSWORD]
    #[arg(long, global = true, value_name = "FILE")]
    tls_password_file: Option<PathBuf>,
    /// A file with the password of the --tls-ca store
    /// [default: $SKIDWAY_CLIENT_TLS_CA_PASSWORD_FILE, or $SKIDWAY_CLIENT_TLS_CA_PASSWORD]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca_password_file: Option<PathBuf>,
    /// Log in as this user [default: $SKIDWAY_CLIENT_USER]
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// A file with that user's password [default: $SKIDWAY_CLIENT_PASSWORD_FILE,
    /// $SKIDWAY_CLIENT_PASSWORD, or a prompt]
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256, SCRAM-SHA-512 or PLAIN [default: $SKIDWAY_CLIENT_MECHANISM, or SCRAM-SHA-256]
    #[arg(long, global = true, value_name = "NAME")]
    mechanism: Option<Mechanism>,
    /// Read these options from a Kafka client's properties file [default: $SKIDWAY_CLIENT_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

/// The TLS settings and the login that every connection of a command uses.
#[derive(Debug, Default)]
pub(crate) struct ClientSecurity {
    pub(crate) tls: Option<Tls>,
    pub(crate) login: Option<Login>,
    /// Who brokers take the caller for, unless a certificate decides that.
    pub(crate) principal: Option<String>,
    /// The brokers that the properties file names.
    pub(crate) bootstrap: Option<String>,
}

/// What the flags, the variables or the properties file say.
#[derive(Debug, Default)]
struct AccessOptions {
    tls: Option<bool>,
    trusted: Option<Store>,
    certificate: Option<Store>,
    key: Option<Store>,
    trusted_password: Option<Password>,
    store_password: Option<Password>,
    key_password: Option<Password>,
    /// Whether it is an error to have no user.
    needs_login: bool,
    user: Option<String>,
    password: Option<Password>,
    mechanism: Option<Mechanism>,
    bootstrap: Option<String>,
}

#[derive(Debug)]
enum Store {
    File(PathBuf),
    /// The value of this property.
    Inline(&'static str, Secret),
}

impl Flags {
    /// Reads the files that the flags name, and asks for a password if one is lacking. Flags
    /// override variables, which override the properties file.
    pub(crate) fn resolve(&self) -> Result<ClientSecurity> {
        let config = variable("CONFIG")?.map(PathBuf::from);
        let config = self.command_config.as_deref().or(config.as_deref());
        let file = config.map(properties::read).transpose()?;
        let chosen = self.layer().over(variables()?.over(file.unwrap_or_default()));
        let (tls, login) = (chosen.tls()?, chosen.login()?);
        let anonymous = chosen.certificate.is_none().then_some("ANONYMOUS");
        let user = chosen.user.as_deref().filter(|_| login.is_some()).or(anonymous);
        let principal = user.map(|name| format!("User:{name}"));
        Ok(ClientSecurity { tls, login, principal, bootstrap: chosen.bootstrap })
    }

    fn layer(&self) -> AccessOptions {
        let files = [&self.tls_ca, &self.tls_cert, &self.tls_key];
        let [trusted, certificate, key] = files.map(|it| it.clone().map(Store::File));
        AccessOptions {
            tls: (self.tls || files.iter().any(|it| it.is_some())).then_some(true),
            trusted,
            certificate,
            key,
            trusted_password: self.tls_ca_password_file.clone().map(Password::File),
            store_password: self.tls_password_file.clone().map(Password::File),
            user: self.user.clone(),
            password: self.password_file.clone().map(Password::File),
            mechanism: self.mechanism,
            ..AccessOptions::default()
        }
    }
}

/// The value of `SKIDWAY_CLIENT_` and `name`, unless it is empty.
fn variable(name: &str) -> Result<Option<String>> {
    let name = format!("SKIDWAY_CLIENT_{name}");
    let value = env::var_os(&name).filter(|it| !it.is_empty());
    let text = value.map(|it| it.into_string()).transpose();
    text.map_err(|_| Failure::invalid(format!("{name} is not UTF-8")))
}

fn variables() -> Result<AccessOptions> {
    let path = |name| Ok::<_, Failure>(variable(name)?.map(PathBuf::from));
    let files = [path("TLS_CA")?, path("TLS_CERT")?, path("TLS_KEY")?];
    let tls = match variable("TLS")?.map(|it| it.to_lowercase()).as_deref() {
        None => files.iter().any(Option::is_some).then_some(true),
        Some("true" | "1") => Some(true),
        Some("false" | "0") => Some(false),
        Some(_) => Err(Failure::invalid("SKIDWAY_CLIENT_TLS must be true or false"))?,
    };
    let [trusted, certificate, key] = files.map(|it| it.map(Store::File));
    let password = |name, file| {
        let given = variable(name)?.map(|it| Password::Given(Secret::new(it)));
        Ok::<_, Failure>(path(file)?.map(Password::File).or(given))
    };
    let mechanism = variable("MECHANISM")?.map(|it| it.parse::<Mechanism>());
    let mechanism = mechanism.transpose().map_err(Failure::invalid);
    Ok(AccessOptions {
        tls,
        trusted,
        certificate,
        key,
        user: variable("USER")?,
        password: password("PASSWORD", "PASSWORD_FILE")?,
        trusted_password: password("TLS_CA_PASSWORD", "TLS_CA_PASSWORD_FILE")?,
        store_password: password("TLS_PASSWORD", "TLS_PASSWORD_FILE")?,
        mechanism: mechanism.map_err(|it| it.about("SKIDWAY_CLIENT_MECHANISM"))?,
        ..AccessOptions::default()
    })
}

impl AccessOptions {
    fn over(self, below: Self) -> Self {
        // A key belongs to its certificate, and a password to its user.
        let keeps_key = self.certificate.is_none() || below.certificate.is_none();
        let keeps_store = self.trusted.is_none() || below.trusted.is_none();
        let below_trusted_password = below.trusted_password.filter(|_| keeps_store);
        let keeps_password = self.user.is_none() || below.user.is_none() || self.user == below.user;
        Self {
            tls: self.tls.or(below.tls),
            trusted: self.trusted.or(below.trusted),
            certificate: self.certificate.or(below.certificate),
            key: self.key.or(below.key.filter(|_| keeps_key)),
            trusted_password: self.trusted_password.or(below_trusted_password),
            store_password: self.store_password.or(below.store_password.filter(|_| keeps_key)),
            key_password: self.key_password.or(below.key_password.filter(|_| keeps_key)),
            needs_login: self.needs_login || below.needs_login,
            user: self.user.or(below.user),
            password: self.password.or(below.password.filter(|_| keeps_password)),
            mechanism: self.mechanism.or(below.mechanism),
            bootstrap: self.bootstrap.or(below.bootstrap),
        }
    }

    fn tls(&self) -> Result<Option<Tls>> {
        if self.tls != Some(true) {
            return Ok(None);
        }
        let tls = match &self.trusted {
            Some(store) => {
                Tls::trusting_store(store.read()?.expose(), &text(&self.trusted_password)?)
                    .map_err(|it| with_hint(store.refuse(&it), &it, "--tls-ca-password-file"))?
            }
            None => Tls::trusting_system()
                .map_err(|it| Failure::from(it).hint("name the authorities with --tls-ca FILE"))?,
        };
        let (certificate, key) = match (&self.certificate, &self.key) {
            (None, None) => return Ok(Some(tls)),
            (None, Some(key)) => {
                let failure = key.refuse("it is a key with no certificate");
                return Err(failure.hint("name the certificate with --tls-cert FILE"));
            }
            (Some(certificate), key) => (certificate, key),
        };
        // It is read once, since it may be a pipe.
        let chain = certificate.read()?;
        let (store, own) = (text(&self.store_password)?, text(&self.key_password)?);
        let tls = match key.as_ref().map(Store::read).transpose()? {
            Some(private) => {
                let password = if own.is_empty() { &store } else { &own };
                tls.identity_with_password(chain.expose(), private.expose(), password)
            }
            None => tls.identity_from_store(chain.expose(), &store, &own),
        };
        tls.map(Some).map_err(|error| {
            let failure = match key {
                Some(key) => Failure::invalid(&error).about(format!("{certificate} and {key}")),
                None => certificate.refuse(&error),
            };
            with_hint(failure, &error, "--tls-password-file")
        })
    }

    fn login(&self) -> Result<Option<Login>> {
        let Some(user) = &self.user else {
            if self.needs_login || self.password.is_some() || self.mechanism.is_some() {
                let failure = Failure::invalid("a login is asked for, but no user is named");
                return Err(failure.hint("name one with --user NAME"));
            }
            return Ok(None);
        };
        let password = match &self.password {
            Some(password) => password.read()?,
            None if password::can_ask() => password::ask(&format!("Password of {user}"))?,
            None => {
                let failure = Failure::invalid(format!("there is no password for user {user:?}"));
                let hint = "give it with --password-file FILE, or in SKIDWAY_CLIENT_PASSWORD";
                return Err(failure.hint(hint));
            }
        };
        let mechanism = self.mechanism.unwrap_or(Mechanism::ScramSha256);
        Ok(Some(Login::new(mechanism, user, password)))
    }
}

impl Store {
    fn read(&self) -> Result<Secret> {
        match self {
            Self::Inline(_, text) => Ok(text.clone()),
            Self::File(path) => read_file(path).map(Secret::new),
        }
    }

    fn refuse(&self, fault: impl fmt::Display) -> Failure {
        Failure::invalid(fault).about(self)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path:?}"),
            Self::Inline(key, _) => f.write_str(key),
        }
    }
}

/// The password of a store or a key; empty if there is none.
fn text(password: &Option<Password>) -> Result<String> {
    password.as_ref().map_or(Ok(String::new()), Password::read)
}

/// `flag` is the one that gives the password of the store that `error` is about.
fn with_hint(failure: Failure, error: &Error, flag: &str) -> Failure {
    let says = |fault: StoreError| error.to_string().contains(&fault.to_string());
    if says(StoreError::NoPassword) || says(StoreError::NoKeyPassword) {
        failure.hint(format!("give it with {flag} FILE, or under Kafka's key in --command-config"))
    } else if says(StoreError::NoKey) {
        failure.hint("a key in another file takes --tls-key FILE")
    } else {
        failure
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    read_small_file(path)
        .map_err(|error| Failure::invalid(format!("cannot read {path:?}: {error}")))
}

/// Adds to a connection error a hint about the flag that may fix it.
pub(crate) fn explain(error: Error) -> Failure {
    // The client's error kinds are too broad to choose a flag, so this looks at the message.
    let hints = [
        ("expects TLS", "add --tls, or --tls-ca FILE"),
        ("no authority that", "name the broker's authority with --tls-ca FILE"),
        ("wants a certificate", "give one with --tls-cert FILE"),
        ("wants a login", "log in with --user NAME"),
        ("logins, only", "choose one with --mechanism NAME"),
    ];
    let message = error.to_string();
    match hints.iter().find(|(sign, _)| message.contains(sign)) {
        Some((_, hint)) => Failure::from(error).hint(hint),
        None => error.into(),
    }
}
