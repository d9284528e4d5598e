//! What a broker tells the controller about a request that it forwards.

use crate::rules::MutationQuota;

const IMPLICIT: &str = "implicit";
const QUOTA: &str = "quota=";

/// It travels as the forwarded request's client id, in place of the client's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Origin {
    /// Whether the broker made the request itself, because a topic was missing.
    pub is_implicit: bool,
    /// The quota that binds the client. Only a cluster at version 2 has any.
    pub quota: Option<MutationQuota>,
}

impl Origin {
    /// The client id to forward the request with.
    pub fn to_client_id(self) -> Option<String> {
        let implicit = self.is_implicit.then(|| IMPLICIT.to_owned());
        let quota = self.quota.map(|it| format!("{QUOTA}{:x}/{:e}", it.account, it.rate));
        implicit.into_iter().chain(quota).reduce(|first, second| format!("{first} {second}"))
    }

    pub(super) fn from_client_id(client_id: &str) -> Self {
        let quota = |word: &str| {
            let (account, rate) = word.strip_prefix(QUOTA)?.split_once('/')?;
            let rate = rate.parse().ok().filter(|&rate| rate > 0.0)?;
            Some(MutationQuota { account: u64::from_str_radix(account, 16).ok()?, rate })
        };
        let mut words = client_id.split(' ');
        Self { is_implicit: words.clone().any(|it| it == IMPLICIT), quota: words.find_map(quota) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_origin_is_read_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..1000 {
            let rate = f64::from_bits(rng.u64(1..f64::INFINITY.to_bits()));
            let quota = rng.bool().then(|| MutationQuota { account: rng.u64(..), rate });
            let origin = Origin { is_implicit: rng.bool(), quota };
            assert_eq!(Origin::from_client_id(&origin.to_client_id().unwrap_or_default()), origin);
        }
    }

    #[test]
    fn without_a_quota_it_is_what_version_1_expects() {
        let id = |is_implicit| Origin { is_implicit, quota: None }.to_client_id();
        assert_eq!([id(false), id(true)], [None, Some("implicit".into())]);
    }
}
