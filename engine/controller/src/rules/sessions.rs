//! Who is alive, as far as one voter has heard.

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_metadata::{BrokerEpoch, BrokerState, Heartbeat, Image, Nodes, Sender};
use skidway_records::NodeId;
use skidway_settings::Settings;

/// Brokers' sessions, timed on a clock that runs only while this process does. After a pause,
/// heartbeats are waiting unread in sockets, and their senders are not the ones at fault.
#[derive(Debug)]
pub(super) struct Sessions {
    timeout: Duration,
    /// Long enough for any live broker to be heard once.
    grace_period: Duration,
    last_seen: Instant,
    awake: Duration,
    activated_at: Duration,
    brokers: BTreeMap<NodeId, Session>,
}

#[derive(Debug, Default)]
struct Session {
    epoch: BrokerEpoch,
    began: Duration,
    heard: Duration,
    suspected: bool,
    /// Not known until its first heartbeat.
    has_room: Option<bool>,
    unreachable: Nodes,
}

impl Session {
    fn new(epoch: BrokerEpoch, now: Duration) -> Self {
        Self { epoch, began: now, heard: now, ..Self::default() }
    }
}

impl Sessions {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            timeout: settings.session_timeout,
            grace_period: (settings.heartbeat_interval * 2).min(settings.session_timeout),
            last_seen: now,
            awake: Duration::ZERO,
            activated_at: Duration::ZERO,
            brokers: BTreeMap::new(),
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        self.awake += (now - self.last_seen).min(self.timeout / 4);
        self.last_seen = self.last_seen.max(now);
    }

    /// How long this process has been running, pauses left out.
    pub(super) fn awake(&self) -> Duration {
        self.awake
    }

    pub(super) fn activate(&mut self) {
        self.activated_at = self.awake;
    }

    pub(super) fn hear(&mut self, from: Sender, heartbeat: &Heartbeat) {
        let (now, timeout) = (self.awake, self.timeout);
        if let Some(session) = self.session_of(from) {
            session.suspected = false;
            session.has_room = Some(heartbeat.has_room);
            session.unreachable.clone_from(&heartbeat.unreachable);
            if heartbeat.progressing {
                if now - session.heard >= timeout {
                    session.began = now;
                }
                session.heard = now;
            }
        }
    }

    pub(super) fn suspect(&mut self, broker: Sender) {
        if let Some(session) = self.session_of(broker) {
            session.suspected = true;
        }
    }

    /// The unfenced brokers whose time is up.
    pub(super) fn expired(&mut self, image: &Image) -> Nodes {
        self.brokers.retain(|&id, _| image.broker(id).is_some());
        let (mut unfenced, mut silent, mut gone) = (0, Nodes::new(), Nodes::new());
        for broker in image.brokers() {
            let fresh = || Session::new(broker.epoch, self.awake);
            let session = self.brokers.entry(broker.id).or_insert_with(fresh);
            if session.epoch != broker.epoch {
                *session = fresh();
            }
            if broker.state != BrokerState::Fenced {
                unfenced += 1;
                let silence = self.awake - session.heard;
                if session.suspected && silence >= self.grace_period {
                    gone.push(broker.id);
                } else if silence >= self.timeout {
                    silent.push(broker.id);
                }
            }
        }
        if self.brokers.len() == 1 {
            // Nobody could take over.
            return Nodes::new();
        }
        // A new controller that has heard from few brokers may be the one that was cut off.
        let is_new = self.awake - self.activated_at < self.grace_period;
        if !is_new || silent.len() * 2 < unfenced {
            gone.extend(silent);
        }
        gone
    }

    pub(super) fn silence(&self, node: NodeId) -> Duration {
        let session = self.brokers.get(&node);
        session.map_or(Duration::ZERO, |session| self.awake - session.heard)
    }

    pub(super) fn has_room(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|it| it.has_room == Some(true))
    }

    /// Not so for one that has yet to be heard from.
    pub(super) fn is_full(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|it| it.has_room == Some(false))
    }

    /// Each broker, with each other that it says it cannot reach.
    pub(super) fn unreachable(&self) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.brokers.iter().flat_map(|(&from, it)| it.unreachable.iter().map(move |&to| (from, to)))
    }

    /// Whether the broker has missed no more than a heartbeat.
    pub(super) fn is_heard(&self, node: NodeId) -> bool {
        self.brokers.get(&node).is_some_and(|it| self.awake - it.heard < self.grace_period)
    }

    /// Whether the broker has kept its session for long enough to be given leadership back.
    pub(super) fn is_steady(&self, node: NodeId) -> bool {
        let has_lasted = |session: &Session| session.heard - session.began >= self.timeout * 2;
        self.brokers.get(&node).is_some_and(has_lasted) && self.is_heard(node)
    }

    /// The session of this run of a broker, unless a later run is known.
    fn session_of(&mut self, sender: Sender) -> Option<&mut Session> {
        let fresh = || Session::new(sender.epoch, self.awake);
        let session = self.brokers.entry(sender.node).or_insert_with(fresh);
        if session.epoch < sender.epoch {
            *session = fresh();
        }
        (session.epoch == sender.epoch).then_some(session)
    }
}
