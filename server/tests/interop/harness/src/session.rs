//! One script's conversation with one cluster.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skidway_protocol::messages::TopicName;
use skidway_protocol::{ApiRequest, StrBytes, Uuid};
use skidway_test_kit::client::{Connection, decode_response, encode_request, now};

use crate::reply::Value;

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// What stands for the reply when the broker hangs up instead.
const CLOSED: &str = "closed";

/// The replies of a script, by step, in the order asked.
pub(crate) type Transcript = Vec<(String, Value)>;

/// Scripts [`ask`](Self::ask) what is to be compared, and [`call`](Self::call) to prepare for it.
pub(crate) struct Session {
    /// The version under test.
    pub(crate) version: i16,
    /// The node that requests go to.
    pub(crate) node: i32,
    addresses: Vec<SocketAddr>,
    connections: BTreeMap<i32, Connection>,
    /// Keeps this run's topics apart from those of other scripts and versions.
    prefix: String,
    /// Values that a broker chooses freely, by field and value, and what to compare instead.
    aliases: BTreeMap<(&'static str, String), String>,
    transcript: Transcript,
}

impl Session {
    pub(crate) fn new(addresses: &[SocketAddr], script: &str, version: i16) -> Self {
        let ports = (1..).zip(addresses).map(|(node, address): (i32, _)| {
            (("port", address.port().to_string()), format!("<port of {node}>"))
        });
        Self {
            version,
            node: 1,
            addresses: addresses.into(),
            connections: BTreeMap::new(),
            prefix: format!("{script}-v{version}-"),
            aliases: ports.collect(),
            transcript: Vec::new(),
        }
    }

    pub(crate) fn into_transcript(self) -> Transcript {
        self.transcript
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = i32> + use<> {
        1..=self.addresses.len() as i32
    }

    /// A topic name of this run's own.
    pub(crate) fn name(&self, name: &str) -> TopicName {
        StrBytes::from(format!("{}{name}", self.prefix)).into()
    }

    /// Whether [`name`](Self::name) made it.
    pub(crate) fn owns(&self, name: &str) -> bool {
        name.starts_with(&self.prefix)
    }

    /// From now on, compares `alias` wherever `field` holds `value`.
    pub(crate) fn alias(&mut self, field: &'static str, value: impl Debug, alias: &str) {
        self.aliases.insert((field, format!("{value:?}")), format!("<{alias}>"));
    }

    /// That of the node that requests go to.
    pub(crate) fn address(&self) -> SocketAddr {
        self.addresses[self.node as usize - 1]
    }

    pub(crate) fn connection(&mut self) -> Result<&mut Connection> {
        let connection = self.take_connection()?;
        Ok(self.connections.entry(self.node).or_insert(connection))
    }

    /// Gives the script the connection for its own use; later requests get a new one.
    pub(crate) fn take_connection(&mut self) -> Result<Connection> {
        let address = self.address();
        let open = || Connection::open_with_timeout(address, REPLY_TIMEOUT);
        self.connections.remove(&self.node).map_or_else(open, Ok)
    }

    /// Undoes [`take_connection`](Self::take_connection).
    pub(crate) fn give_connection(&mut self, connection: Connection) {
        self.connections.insert(self.node, connection);
    }

    /// Sends a request whose reply is not compared.
    pub(crate) fn call<R: ApiRequest>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.connection()?.call(version, request)
    }

    /// Sends a request at the version under test, and records the reply or the lack of one.
    pub(crate) fn ask<R: ApiRequest<Response: Debug>>(
        &mut self,
        step: &str,
        request: &R,
    ) -> Result<()> {
        self.ask_and(step, request, |_, _| ())
    }

    /// As [`ask`](Self::ask), but `edit` sees the reply first, and may remove what cannot be equal.
    pub(crate) fn ask_and<R: ApiRequest<Response: Debug>>(
        &mut self,
        step: &str,
        request: &R,
        edit: impl FnOnce(&mut Self, &mut R::Response),
    ) -> Result<()> {
        let frame = encode_request(self.version, 0, request).with_context(|| step.to_owned())?;
        self.ask_raw::<R>(step, &frame, self.version, edit)
    }

    /// Sends `frame` as it is, and records the reply as one to `R` at `version`. The correlation
    /// id must be 0.
    pub(crate) fn ask_raw<R: ApiRequest<Response: Debug>>(
        &mut self,
        step: &str,
        frame: &[u8],
        version: i16,
        edit: impl FnOnce(&mut Self, &mut R::Response),
    ) -> Result<()> {
        let connection = self.connection()?;
        // A broker may hang up before all is sent, and the read below then says so.
        let _ = connection.send_bytes(frame);
        match connection.receive_frame().with_context(|| step.to_owned())? {
            Some(frame) => {
                let mut reply =
                    decode_response::<R>(version, 0, frame).with_context(|| step.to_owned())?;
                edit(self, &mut reply);
                self.note(step, &reply);
            }
            None => {
                self.connections.remove(&self.node);
                self.transcript.push((step.into(), Value::Leaf(CLOSED.into())));
            }
        }
        Ok(())
    }

    /// Records anything else that should be the same on both brokers.
    pub(crate) fn note(&mut self, step: &str, value: &impl Debug) {
        let is_new = self.transcript.iter().all(|(earlier, _)| earlier != step);
        assert!(is_new, "two steps are {step:?}");
        let value = Value::of(value, &|field, text| self.mask(field, text));
        self.transcript.push((step.into(), value));
    }

    /// Sends a request at another version than the one under test, and records the reply.
    pub(crate) fn note_reply<R>(&mut self, step: &str, version: i16, request: &R) -> Result<()>
    where
        R: ApiRequest<Response: Debug>,
    {
        let reply = self.call(version, request)?;
        self.note(step, &reply);
        Ok(())
    }

    /// Repeats `check` until it is true.
    pub(crate) fn wait_until(
        &mut self,
        what: &str,
        mut check: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        while !check(self)? {
            ensure!(start.elapsed() < REPLY_TIMEOUT, "gave up waiting until {what}");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// What is compared when `field` prints as `text`.
    pub(crate) fn mask(&self, field: &str, text: &str) -> String {
        let is_prose = field.ends_with("error_message") || field == "documentation";
        let mut aliases = self.aliases.iter();
        if let Some((_, alias)) = aliases.find(|((name, value), _)| *name == field && value == text)
        {
            alias.clone()
        } else if is_prose {
            (if ["None", "\"\""].contains(&text) { "<no text>" } else { "<text>" }).into()
        } else if field == "cluster_id" && text.len() == 24 {
            "<cluster id>".into()
        } else if text.parse().is_ok_and(|id: Uuid| !id.is_nil()) {
            "<an id>".into()
        } else if field.contains("time") && text.parse().is_ok_and(is_recent) {
            "<now>".into()
        } else {
            text.replace(&self.prefix, "")
        }
    }
}

/// Whether a timestamp can only have come from the broker's clock.
pub(crate) fn is_recent(time: i64) -> bool {
    now().0.abs_diff(time) < 120_000
}
