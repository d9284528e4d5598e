//! When the cluster's version rises, and what the metadata holds before and after.

use skidway_metadata::{FormatVersion as Version, Versions};

use super::*;

fn released() -> Option<Versions> {
    Some(Versions {
        release: "0.1.0".into(),
        supported: Version::V1..=Version::V1,
        ..Versions::default()
    })
}

fn current() -> Option<Versions> {
    Some(Versions::default())
}

/// Brokers 1 and 2, in a cluster at version 1.
fn old_cluster() -> Rig {
    let mut rig = Rig::new(0);
    rig.image.apply(&MetadataRecord::FormatSet(Version::V1));
    [1, 2].into_iter().for_each(|node| rig.start(node));
    rig
}

/// The version after the controller has seen `nodes`, numbered from 1.
fn version_with<const N: usize>(rig: &mut Rig, nodes: [Option<Versions>; N]) -> Version {
    rig.controller.versions = (1..).map(NodeId).zip(nodes).collect();
    rig.admin(admin::raise_format_automatically);
    rig.image.format()
}

fn raise(rig: &mut Rig, version: Version) -> Result<(), String> {
    rig.admin(|cx| admin::raise_format(cx, version)).map_err(|refused| refused.message)
}

#[test]
fn the_version_rises_only_once_every_node_runs_the_new_release() {
    let rig = &mut old_cluster();
    assert_eq!(version_with(rig, [current(), released()]), Version::V1);
    // Broker 2 has been down for so long that the quorum has dropped it.
    assert_eq!(version_with(rig, [current()]), Version::V1);
    // Node 3 is only a controller.
    assert_eq!(version_with(rig, [current(), current(), None]), Version::V1);
    assert_eq!(version_with(rig, [current(), current(), released()]), Version::V1);
    assert_eq!(version_with(rig, [current(), current(), current()]), Version::V2);
}

#[test]
fn one_node_can_leave_the_upgrade_to_an_operator() {
    let rig = &mut old_cluster();
    let cautious = Versions { upgrades_automatically: false, ..Versions::default() };
    assert_eq!(version_with(rig, [current(), Some(cautious)]), Version::V1);
    raise(rig, Version::V2).unwrap();
    assert_eq!(rig.image.format(), Version::V2);
    raise(rig, Version::V2).unwrap();
    assert!(raise(rig, Version::V1).unwrap_err().contains("can't be lowered"));
}

#[test]
fn a_refusal_names_the_nodes_that_hold_the_upgrade_up() {
    let rig = &mut old_cluster();
    version_with(rig, [current(), released(), None]);
    let refusal = raise(rig, Version::V2).unwrap_err();
    assert!(refusal.ends_with("yet: node 2 runs release 0.1.0; node 3 is down."), "{refusal}");
}

#[test]
fn the_metadata_holds_nothing_of_version_2_until_the_raise() {
    let rig = &mut old_cluster();
    let release = |rig: &Rig| rig.image.broker(NodeId(1)).unwrap().profile.release.clone();
    let start = |rig: &mut Rig| rig.start_with(1, |it| it.profile.release = Some("0.2.0".into()));
    start(rig);
    assert_eq!(release(rig), None);
    version_with(rig, [current(), current()]);
    start(rig);
    assert_eq!(release(rig).as_deref(), Some("0.2.0"));
    assert_eq!(Image::decode(&rig.image.encode()).unwrap(), rig.image);
}

#[test]
fn a_broker_of_the_old_release_is_refused_after_the_raise() {
    let rig = &mut old_cluster();
    version_with(rig, [current(), current()]);
    let mut old = rig.registration(3);
    old.profile.formats = Version::V1..=Version::V1;
    let refusal = RegistrationError::UnsupportedFormat(Version::V2);
    assert_eq!(rig.ask(Request::Register(old)), Reply::Refused(refusal));
}

#[test]
fn metadata_of_a_later_version_is_refused() {
    let next = Version(Version::NEWEST.0 + 1);
    let refusal = Image::decode(&Image::first_snapshot(next)).unwrap_err();
    assert!(matches!(refusal, DecodeError::Newer { found, .. } if found == next.0));
}
