//! Who leads, and who is believed.

use super::*;

const CACHING: &[(&str, &str)] = &[("write.caching", "true")];

#[test]
fn a_lost_leader_is_replaced_from_the_isr_and_gets_its_place_back_once_steady() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.set_isr(id, &[1, 3]);
    rig.lose(&[1]);
    assert_eq!(rig.leader(id), Some(3));
    rig.start(1);
    rig.catch_up();
    rig.run(SESSION);
    assert_eq!(rig.leader(id), Some(3));
    rig.run(SESSION * 2);
    assert_eq!(rig.leader(id), Some(1));
}

#[test]
fn a_lone_leader_that_restarts_leads_again_at_once_in_a_new_epoch() {
    let (mut rig, id) = Rig::with_partition(1, CACHING);
    rig.start_after_power_loss(1);
    assert_eq!(rig.leader(id), Some(1));
    assert!(rig.state(id).leader_epoch > LeaderEpoch(0));
}

#[test]
fn only_a_replica_that_left_when_the_watermark_stopped_is_eligible() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    [3, 2, 1].iter().for_each(|&node| rig.lose(&[node]));
    rig.start(3);
    assert_eq!(rig.leader(id), None);
    rig.start(2);
    assert_eq!(rig.leader(id), Some(2));
}

#[test]
fn lowering_the_minimum_ends_eligibility() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.set_isr(id, &[1]);
    assert_eq!(sorted(&rig.state(id).eligible), [2, 3]);
    rig.configure(ConfigResource::AllBrokers, &[("min.insync.replicas", "1")]).unwrap();
    rig.lose(&[1]);
    assert_eq!(rig.leader(id), None);
}

#[test]
fn a_brokers_own_settings_count_when_the_controller_has_none() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    let own =
        rig.partition_on(&[1, 2, 3], &[("min.insync.replicas", "1"), ("write.caching", "false")]);
    rig.start_with(3, |it| (it.profile.min_isr, it.profile.write_caching) = (Some(3), true));
    let rules = |id: PartitionId| {
        (rig.state(id).min_isr, rig.image.topic(id.topic).unwrap().has_cached_writes)
    };
    assert_eq!([rules(id), rules(own)], [(3, true), (1, false)]);
}

#[test]
fn after_power_loss_one_replica_is_enough_only_if_it_never_cached_writes() {
    let mut rig = Rig::new(3);
    let (flushed, cached) =
        (rig.partition_on(&[1, 2, 3], &[]), rig.partition_on(&[1, 2, 3], CACHING));
    rig.configure(ConfigResource::Topic(cached.topic), &[]).unwrap();
    rig.lose(&[1, 2, 3]);
    rig.start_after_power_loss(3);
    assert_eq!((rig.leader(flushed), rig.leader(cached)), (Some(3), None));
    rig.start(2);
    assert_eq!(rig.leader(cached), Some(2));
}

#[test]
fn replicas_that_were_cut_wait_for_each_other_and_the_longest_leads() {
    let (mut rig, id) = Rig::with_partition(3, &[]);
    rig.lose(&[1, 2, 3]);
    (1..=3).for_each(|node| rig.start_with(node, |it| it.damaged.push(id)));
    rig.report(1, id, log(&[(0, 0)], 90));
    rig.report(3, id, log(&[(0, 0)], 95));
    assert_eq!(rig.leader(id), None);
    rig.report(2, id, log(&[(0, 0)], 100));
    assert_eq!(rig.leader(id), Some(2));
}

#[test]
fn a_report_from_before_a_restart_is_not_believed() {
    let (mut rig, id) = Rig::with_partition(2, CACHING);
    rig.lose(&[1, 2]);
    (1..=2).for_each(|node| rig.start_after_power_loss(node));
    rig.report(1, id, log(&[(0, 0)], 100));
    rig.start_wiped(1);
    rig.report(2, id, log(&[(0, 0)], 90));
    rig.report(1, id, log(&[], 0));
    assert_eq!(rig.leader(id), Some(2));
}

/// Broker 1 leaves the ISR first. `pause` later, the other two lose power.
fn first_out(pause: Duration) -> (Rig, PartitionId) {
    let (mut rig, id) = Rig::with_partition(3, CACHING);
    rig.lose(&[1]);
    rig.run(pause);
    (2..=3).for_each(|node| rig.start_after_power_loss(node));
    (2..=3).for_each(|node| rig.report(node, id, log(&[(0, 0)], 90)));
    (rig, id)
}

#[test]
fn the_one_replica_that_kept_its_power_is_waited_for_although_it_left_the_isr_first() {
    let (mut rig, id) = first_out(TICK);
    assert_eq!(rig.leader(id), None);
    rig.start(1);
    rig.report(1, id, log(&[(0, 0)], 100));
    assert_eq!(rig.leader(id), Some(1));
}

#[test]
fn a_replica_that_left_long_ago_is_not_waited_for() {
    let (rig, id) = first_out(Duration::from_secs(65));
    assert!(rig.leader(id).is_some());
}

#[test]
fn a_deposed_leaders_stray_records_do_not_win_by_their_epoch() {
    let (mut rig, id) = first_out(TICK);
    rig.start(1);
    rig.report(1, id, log(&[(0, 0), (1, 80)], 95));
    assert!(matches!(rig.leader(id), Some(2 | 3)));
}

#[test]
fn a_wiped_last_replica_does_not_truncate_one_that_fell_behind_long_ago() {
    let (mut rig, id) = Rig::with_partition(2, &[]);
    rig.lose(&[2]);
    rig.run(Duration::from_secs(65));
    rig.start_wiped(1);
    rig.report(1, id, log(&[], 0));
    rig.start(2);
    rig.report(2, id, log(&[(0, 0)], 5));
    assert_eq!(rig.leader(id), Some(2));
}

#[test]
fn an_unclean_election_takes_the_config_or_an_operator() {
    let mut rig = Rig::new(2);
    let (by_config, by_hand) = (rig.partition_on(&[1, 2], &[]), rig.partition_on(&[1, 2], &[]));
    rig.lose(&[2]);
    rig.lose(&[1]);
    assert_eq!(rig.elect_uncleanly(by_hand), Err(ResponseError::EligibleLeadersNotAvailable));
    rig.start(2);
    let unclean = [("unclean.leader.election.enable", "true")];
    rig.configure(ConfigResource::Topic(by_config.topic), &unclean).unwrap();
    assert_eq!((rig.leader(by_config), rig.leader(by_hand)), (Some(2), None));
    assert_eq!(rig.elect_uncleanly(by_hand), Ok(()));
    assert_eq!(rig.elect_uncleanly(by_hand), Err(ResponseError::ElectionNotNeeded));
}

#[test]
fn a_replica_that_restarted_after_catching_up_stays_out() {
    let (mut rig, id) = Rig::with_partition(2, &[]);
    rig.set_isr(id, &[1]);
    let proposal = rig.proposal(id, &[1, 2]);
    rig.start_after_power_loss(2);
    rig.ask(proposal);
    assert_eq!(sorted(&rig.state(id).isr), [1]);
}

#[test]
fn a_refused_proposal_cannot_pass_later() {
    let (mut rig, id) = Rig::with_partition(2, &[]);
    let paused = rig.running[&2].clone();
    rig.lose(&[2]);
    rig.running.insert(2, paused);
    let proposal = rig.proposal(id, &[1, 2]);
    rig.ask(proposal.clone());
    rig.run(TICK);
    rig.ask(proposal);
    assert_eq!(sorted(&rig.state(id).isr), [1]);
}

#[test]
fn a_leader_that_resigns_is_the_last_choice_and_always_gets_a_new_epoch() {
    let mut rig = Rig::new(3);
    let (shared, alone) = (rig.partition_on(&[1, 2, 3], &[]), rig.partition_on(&[1], &[]));
    rig.set_isr(shared, &[1]);
    rig.resign(1, shared, RemainingLog::Whole);
    assert_ne!(rig.leader(shared), Some(1));
    rig.resign(1, alone, RemainingLog::Whole);
    assert_eq!((rig.leader(alone), rig.state(alone).leader_epoch), (Some(1), LeaderEpoch(1)));
    rig.resign(1, alone, RemainingLog::Part);
    assert!(rig.state(alone).awaits_log_ends());
}
