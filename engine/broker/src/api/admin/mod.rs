//! The APIs that read and change metadata.

use bytes::Bytes;
use skidway_cluster::{Controller, Draft};

use super::Route;

pub(super) const ROUTES: &[Route] = &[];

/// Decides a forwarded request on the active controller. No API is forwarded yet.
pub(crate) fn decide(_: &mut Controller, _: &mut Draft, _: Bytes) -> Bytes {
    Bytes::new()
}
