//! What a node knows of one client: who it is, its quotas, and its fetch session.

pub(crate) mod accounts;
pub(crate) mod affinity;
pub(crate) mod fetch_session;
pub(crate) mod group_activity;
pub(crate) mod login;
pub(crate) mod ranking;
pub(crate) mod redirect;
pub(crate) mod request_time;
pub(crate) mod routing;
pub(crate) mod stats;
pub(crate) mod table;
pub(crate) mod throttle;
mod usage;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;

use self::fetch_session::FetchSession;
use self::group_activity::GroupActivity;
use self::login::Login;
use self::redirect::MetadataRedirect;
use self::routing::Routing;
use self::stats::ConnectionStats;
use self::throttle::Throttle;

/// Who is at the other end. Every handler is given it.
pub(crate) struct Client {
    pub(crate) login: RefCell<Login>,
    pub(crate) address: SocketAddr,
    /// The address of ours that it connected to.
    pub(crate) local_address: SocketAddr,
    pub(crate) fetch_session: RefCell<Option<FetchSession>>,
    /// Whether it has been given records.
    pub(crate) has_fetched: Cell<bool>,
    pub(crate) groups: GroupActivity,
    pub(crate) routing: Routing,
    pub(crate) redirect: MetadataRedirect,
    pub(crate) stats: ConnectionStats,
    pub(crate) throttle: Throttle,
}
