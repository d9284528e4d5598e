//! Whether a listener would let in whoever sent an HTTP request.
//!
//! The HTTP port is often open to more than the listeners are, for probes and scrapers. So records
//! and the like go only to a client that could have read them over Kafka's protocol.

use std::net::IpAddr;

use skidway_report::configs::ListenerAccess;
use skidway_security::Mechanism;
use skidway_security::scram::Hash;
use skidway_settings::HttpDetails;

use crate::viewer::NotAdmitted;

/// What a request has shown of its sender.
#[derive(Clone, Debug)]
pub(super) struct Applicant {
    /// The kinds of credential that its user has, if it gave that user's password.
    pub(super) password: Option<Vec<Hash>>,
    pub(super) has_certificate: bool,
    /// Whether it came from this machine, and not through a proxy that says so.
    pub(super) is_local: bool,
    /// The address of this machine that it connected to.
    pub(super) reached: IpAddr,
}

/// A listener, as seen from this node.
#[derive(Clone, Debug)]
pub(super) struct KnownListener {
    pub(super) access: ListenerAccess,
    /// The addresses that it binds, as far as they are known.
    pub(super) bound: Vec<IpAddr>,
    /// Whether a program on this machine can connect to it.
    pub(super) is_reachable_from_here: bool,
    /// Whether it would take a certificate that the HTTP port took, and for the same user.
    pub(super) shares_trust: bool,
}

impl KnownListener {
    fn is_open(&self) -> bool {
        self.access.mechanisms.is_empty() && !self.access.needs_certificate
    }

    fn takes_password_of(&self, applicant: &Applicant) -> bool {
        let mut mechanisms = self.access.mechanisms.iter().filter_map(|it| Mechanism::named(it));
        applicant.password.as_ref().is_some_and(|hashes| {
            mechanisms.any(|mechanism| match mechanism {
                Mechanism::Plain => true,
                Mechanism::Scram(hash) => hashes.contains(&hash),
            })
        })
    }

    fn admits(&self, applicant: &Applicant) -> Result<(), NotAdmitted> {
        let is_local = applicant.is_local && self.is_reachable_from_here;
        let is_bound = self.bound.iter().any(|&it| it.is_unspecified() || it == applicant.reached);
        if !is_local && (!is_bound || applicant.reached.is_loopback() && !self.binds_all()) {
            return Err(NotAdmitted::Distant);
        }
        let is_certified =
            applicant.has_certificate && self.access.takes_certificate && self.shares_trust;
        if self.access.needs_certificate && !is_certified {
            Err(NotAdmitted::NeedsCertificate)
        } else if !self.access.mechanisms.is_empty() && !self.takes_password_of(applicant) {
            Err(NotAdmitted::NeedsPassword)
        } else if self.is_open() && !is_certified && !is_local {
            // Only a firewall guards such a listener, and we cannot see whom that lets through.
            Err(NotAdmitted::Distant)
        } else {
            Ok(())
        }
    }

    fn binds_all(&self) -> bool {
        self.bound.iter().any(IpAddr::is_unspecified)
    }
}

/// Whether a broker with these `listeners` would let the applicant in.
pub(super) fn admit(
    listeners: &[KnownListener],
    applicant: &Applicant,
    details: HttpDetails,
) -> Result<(), NotAdmitted> {
    let has_login = applicant.password.is_some() || applicant.has_certificate;
    // `Ok` is the least, and then the refusal that is easiest to put right.
    let best = listeners.iter().map(|it| it.admits(applicant)).min();
    match (details, best.unwrap_or(Err(NotAdmitted::UnknownListeners))) {
        (HttpDetails::Off, _) => Err(NotAdmitted::Off),
        (HttpDetails::Anywhere, Err(_)) if has_login => Ok(()),
        (HttpDetails::Anywhere, Err(_)) if listeners.iter().all(KnownListener::is_open) => Ok(()),
        (HttpDetails::Anywhere, Err(_)) => Err(NotAdmitted::NeedsPassword),
        (_, outcome) => outcome,
    }
}

#[cfg(test)]
mod tests {
    use HttpDetails::{Anywhere, Auto, Off};
    use NotAdmitted::{Distant, NeedsCertificate, NeedsPassword};

    use super::*;

    fn listener(bound: &str, mechanism: Option<&str>, needs_certificate: bool) -> KnownListener {
        let access = ListenerAccess {
            address: format!("{bound}:9092"),
            mechanisms: Vec::from_iter(mechanism.map(Into::into)),
            takes_certificate: needs_certificate,
            needs_certificate,
        };
        let bound = vec![bound.parse().unwrap()];
        KnownListener { access, bound, is_reachable_from_here: true, shares_trust: true }
    }

    fn remote(reached: &str) -> Applicant {
        let reached = reached.parse().unwrap();
        Applicant { password: None, has_certificate: false, is_local: false, reached }
    }

    fn local() -> Applicant {
        Applicant { is_local: true, ..remote("127.0.0.1") }
    }

    fn with_password(applicant: Applicant) -> Applicant {
        Applicant { password: Some(vec![Hash::Sha256]), ..applicant }
    }

    #[test]
    fn an_open_listener_admits_only_this_machine_unless_the_operator_says_otherwise() {
        let open = [listener("0.0.0.0", None, false)];
        assert_eq!(admit(&open, &local(), Auto), Ok(()));
        assert_eq!(admit(&open, &remote("10.0.0.1"), Auto), Err(Distant));
        assert_eq!(admit(&open, &remote("10.0.0.1"), Anywhere), Ok(()));
        assert_eq!(admit(&open, &local(), Off), Err(NotAdmitted::Off));
    }

    #[test]
    fn an_open_listener_on_loopback_does_not_excuse_others_from_logging_in() {
        let both = [listener("127.0.0.1", None, false), listener("0.0.0.0", Some("PLAIN"), false)];
        for details in [Auto, Anywhere] {
            assert_eq!(admit(&both, &local(), details), Ok(()));
            assert_eq!(admit(&both, &remote("10.0.0.1"), details), Err(NeedsPassword));
            assert_eq!(admit(&both, &with_password(remote("10.0.0.1")), details), Ok(()));
        }
    }

    #[test]
    fn a_password_counts_only_where_the_listener_is_bound_and_for_its_mechanisms() {
        let at = |bound, mechanism, reached| {
            admit(&[listener(bound, Some(mechanism), false)], &with_password(remote(reached)), Auto)
        };
        assert_eq!(at("10.0.0.1", "SCRAM-SHA-256", "10.0.0.1"), Ok(()));
        assert_eq!(at("10.0.0.1", "SCRAM-SHA-256", "192.168.0.1"), Err(Distant));
        assert_eq!(at("10.0.0.1", "SCRAM-SHA-512", "10.0.0.1"), Err(NeedsPassword));
        // A proxy on this machine has passed the request on.
        assert_eq!(at("127.0.0.1", "SCRAM-SHA-256", "127.0.0.1"), Err(Distant));
    }

    #[test]
    fn neither_a_password_nor_another_authority_replaces_a_required_certificate() {
        let mut mutual = [listener("0.0.0.0", None, true)];
        let certified = Applicant { has_certificate: true, ..remote("10.0.0.1") };
        assert_eq!(admit(&mutual, &certified, Auto), Ok(()));
        assert_eq!(admit(&mutual, &with_password(local()), Auto), Err(NeedsCertificate));
        assert_eq!(admit(&mutual, &with_password(local()), Anywhere), Ok(()));
        assert_eq!(admit(&mutual, &local(), Anywhere), Err(NeedsPassword));
        mutual[0].shares_trust = false;
        assert_eq!(admit(&mutual, &certified, Auto), Err(NeedsCertificate));
    }
}
