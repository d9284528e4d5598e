//! The settings that every builder has.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, ErrorKind, Executor, Result};

const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) bootstrap: String,
    pub(crate) client_id: String,
    pub(crate) request_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) retry_backoff: Duration,
    pub(crate) retry_backoff_max: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) max_response_size: usize,
    pub(crate) shard_aware: bool,
    pub(crate) auto_create_topics: bool,
    pub(crate) executor: Option<Executor>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<crate::Tls>,
    #[cfg(feature = "sasl")]
    pub(crate) login: Option<crate::Login>,
}

impl Settings {
    pub(crate) fn new(bootstrap: &str) -> Self {
        Self {
            bootstrap: bootstrap.to_owned(),
            client_id: "skidway-client".to_owned(),
            request_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(5),
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: Duration::from_secs(1),
            metadata_max_age: Duration::from_secs(300),
            max_response_size: 128 << 20,
            shard_aware: true,
            auto_create_topics: false,
            executor: None,
            #[cfg(feature = "tls")]
            tls: None,
            #[cfg(feature = "sasl")]
            login: None,
        }
    }

    pub(crate) fn has_tls(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(crate) fn has_login(&self) -> bool {
        #[cfg(feature = "sasl")]
        return self.login.is_some();
        #[cfg(not(feature = "sasl"))]
        false
    }

    /// What Kafka calls `security.protocol`.
    fn protocol(&self) -> &'static str {
        match (self.has_login(), self.has_tls()) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, duration) in [
            ("request_timeout", self.request_timeout),
            ("connect_timeout", self.connect_timeout),
            ("retry_backoff", self.retry_backoff),
            ("metadata_max_age", self.metadata_max_age),
        ] {
            require(!duration.is_zero(), format_args!("{name} cannot be zero"))?;
        }
        #[cfg(feature = "sasl")]
        self.login.iter().try_for_each(|it| crate::login::check_pair(&it.user, &it.password))?;
        let fits = self.client_id.len() <= i16::MAX as usize;
        require(fits, "client_id is over 32,767 bytes")
    }

    /// The bootstrap list, each as `host:port`.
    pub(crate) fn seeds(&self) -> Result<Vec<Arc<str>>> {
        let entries = self.bootstrap.split(',').map(str::trim);
        let seeds = entries.filter(|entry| !entry.is_empty()).map(|entry| {
            let ours = self.protocol();
            let (protocol, entry) = entry.split_once("://").unwrap_or((ours, entry));
            let reason = format_args!(
                "a bootstrap address starts with {protocol}://, but the client is set up for {ours}"
            );
            require(protocol.eq_ignore_ascii_case(ours), reason)?;
            let reason = format!("the bootstrap address {entry:?} is not HOST:PORT");
            parse_address(entry).ok_or_else(|| Error::new(ErrorKind::InvalidInput, reason))
        });
        let seeds = seeds.collect::<Result<Vec<_>>>()?;
        require(!seeds.is_empty(), "the bootstrap list is empty")?;
        Ok(seeds)
    }
}

/// Fails with `InvalidInput` unless `valid` is true.
pub(crate) fn require(valid: bool, reason: impl std::fmt::Display) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::new(ErrorKind::InvalidInput, reason)) }
}

fn parse_address(entry: &str) -> Option<Arc<str>> {
    let (host, port) = match entry.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => entry.split_at(entry.find(':').unwrap_or(entry.len())),
    };
    let port = match port {
        "" => DEFAULT_PORT,
        _ => port.strip_prefix(':')?.parse().ok()?,
    };
    let legal = |letter: char| letter.is_alphanumeric() || "-._:%".contains(letter);
    (port != 0 && !host.is_empty() && host.chars().all(legal)).then(|| address(host, port.into()))
}

/// Formats a host and a port as an address to connect to.
pub(crate) fn address(host: &str, port: i32) -> Arc<str> {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}").into()
    } else {
        format!("{host}:{port}").into()
    }
}

/// Declares builder methods. Each sets the field of its own name in `self.$target` to its argument,
/// or to the expression after `=>`.
macro_rules! setters {
    ($target:ident: $($(#[$doc:meta])* $name:ident($arg:ident: $type:ty) $(=> $value:expr)?;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $arg: $type) -> Self {
            $(let $arg = $value;)?
            self.$target.$name = $arg;
            self
        }
    )*};
}

/// The methods for [`Settings`], in a builder that keeps them in a field called `settings`.
macro_rules! shared_settings {
    () => {
        $crate::config::setters! { settings:
            /// `client.id`: the name in the broker's logs and quotas. The default is `skidway-client`.
            client_id(id: impl Into<String>) => id.into();
            /// `request.timeout.ms`: how long a broker may take to reply before its connection is
            /// closed. The default is 30 seconds.
            request_timeout(timeout: std::time::Duration);
            /// `socket.connection.setup.timeout.ms`: how long a broker may take to accept a
            /// connection and list its APIs, and to answer each step of a login. The default is 5
            /// seconds. The DNS lookup does not count; `request_timeout` limits that.
            connect_timeout(timeout: std::time::Duration);
            /// `retry.backoff.ms`: the pause after a failure, which doubles with each further one. The
            /// default is 100 milliseconds.
            retry_backoff(pause: std::time::Duration);
            /// `retry.backoff.max.ms`: the longest pause between retries. The default is 1 second.
            retry_backoff_max(pause: std::time::Duration);
            /// `metadata.max.age.ms`: how often to look for new partitions while nothing fails. The
            /// default is 5 minutes.
            metadata_max_age(age: std::time::Duration);
            /// The most bytes that a reply may have; a larger one is an error. The default is 128 MiB.
            max_response_size(bytes: usize);
            /// Whether to connect to the shard of a Skidway broker that owns each partition. This
            /// takes one connection for each shard in use. The default is on. Kafka ignores it.
            shard_aware(on: bool);
            /// Encrypts every connection, and checks each broker's certificate. The default is no TLS.
            #[cfg(feature = "tls")]
            tls(tls: $crate::Tls) => Some(tls);
            /// Logs in on every connection, and again before a session expires. Off by default.
            #[cfg(feature = "sasl")]
            login(login: $crate::Login) => Some(login);
            /// Where the client's background task runs. The default is the current tokio runtime.
            executor(executor: $crate::Executor) => Some(executor);
        }
    };
}
pub(crate) use {setters, shared_settings};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bootstrap_lists_are_read_as_people_write_them() {
        let seeds = Settings::new(" a:1, b ,PLAINTEXT://c:3,[::1]:4,[::1],").seeds();
        let expected = ["a:1", "b:9092", "c:3", "[::1]:4", "[::1]:9092"];
        assert_eq!(seeds.unwrap(), expected.map(Arc::from));
        for bad in ["", ",", ":1", "a:", "a:0", "a:65536", "::1", "a b", "SSL://a:1"] {
            let error = Settings::new(bad).seeds().expect_err(bad);
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
    }
}
