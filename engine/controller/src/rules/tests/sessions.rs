//! Registering, staying alive and leaving.

use proptest::prelude::*;

use super::*;

#[test]
fn a_silent_broker_is_fenced_after_the_session_timeout_and_returns_with_a_heartbeat() {
    let mut rig = Rig::new(3);
    let paused = rig.running.remove(&1).unwrap();
    rig.run(SESSION - TICK);
    assert!(rig.image.is_active(NodeId(1)));
    rig.run(TICK);
    assert!(!rig.image.is_active(NodeId(1)));
    rig.running.insert(1, paused);
    assert_eq!(rig.beat(1, |_| {}), Reply::State(BrokerState::Active));
}

#[test]
fn a_broker_that_makes_no_progress_is_fenced_although_it_speaks() {
    let mut rig = Rig::new(2);
    rig.beat(1, |it| it.progressing = false);
    rig.run(SESSION * 2);
    assert!(!rig.image.is_active(NodeId(1)));
}

#[test]
fn a_hint_shortens_the_wait_but_cannot_fence_a_live_broker() {
    let mut rig = Rig::new(3);
    rig.ask(Request::Gone(rig.sender(1)));
    rig.ask(Request::Gone(rig.sender(2)));
    rig.running.remove(&1);
    rig.run(SESSION / 3);
    assert!(!rig.image.is_active(NodeId(1)));
    assert!(rig.image.is_active(NodeId(2)));
}

#[test]
fn a_controller_that_was_paused_fences_nobody() {
    let mut rig = Rig::new(3);
    rig.run(SESSION);
    let before = rig.image.clone();
    rig.tick(rig.now + SESSION * 100);
    assert_eq!(rig.image, before);
}

/// Replaces the controller with a standby that has heard only from `heard` for a session timeout.
fn fail_over(rig: &mut Rig, heard: &[i32]) {
    rig.controller = Controller::new(settings(&[]), 8, rig.now);
    for tick in 0..=SESSION.as_millis() / TICK.as_millis() {
        rig.now += TICK;
        rig.controller.idle(rig.now);
        for (node, (sender, heartbeat)) in &rig.running {
            if tick == 0 || heard.contains(node) {
                rig.controller.observe(rig.now, &Request::Heartbeat(*sender, heartbeat.clone()));
            }
        }
    }
    rig.activate();
    rig.tick(rig.now);
}

#[test]
fn a_new_controller_fences_at_once_whom_it_missed_as_a_standby() {
    let mut rig = Rig::new(3);
    fail_over(&mut rig, &[2, 3]);
    assert!(!rig.image.is_active(NodeId(1)));
}

#[test]
fn a_new_controller_that_was_cut_off_gives_brokers_time_to_be_heard() {
    let mut rig = Rig::new(3);
    let before = rig.image.clone();
    fail_over(&mut rig, &[3]);
    rig.run(SESSION);
    assert_eq!(rig.image, before);
}

#[test]
fn a_repeated_registration_keeps_its_epoch_and_a_new_one_fences_the_old_run() {
    let mut rig = Rig::new(1);
    let old = rig.sender(1);
    let register = Request::Register(rig.registration(1));
    let reply = rig.ask(register.clone());
    assert_eq!(reply, Reply::Registered(BrokerEpoch(old.epoch.0 + 1)));
    assert_eq!(rig.ask(register), reply);
    let stale = Reply::Refused(RegistrationError::StaleEpoch);
    assert_eq!(rig.ask(Request::AllocateProducerIds(old)), stale);
}

#[test]
fn producer_ids_are_never_given_twice() {
    let mut rig = Rig::new(2);
    let first = rig.ask(Request::AllocateProducerIds(rig.sender(1)));
    rig.image = Image::decode(&rig.image.encode()).unwrap();
    let second = rig.ask(Request::AllocateProducerIds(rig.sender(2)));
    let (Reply::ProducerIds(first), Reply::ProducerIds(second)) = (first, second) else {
        panic!("no ids");
    };
    assert!(first.start < first.end && first.end <= second.start);
}

#[test]
fn a_broker_that_shuts_down_hands_over_all_that_another_can_lead() {
    let mut rig = Rig::new(3);
    let (shared, lagging) = (rig.partition_on(&[1, 2, 3], &[]), rig.partition_on(&[1, 2], &[]));
    rig.set_isr(lagging, &[1]);
    rig.beat(1, |it| it.wanted = BrokerState::ShuttingDown);
    assert_eq!((rig.leader(shared), sorted(&rig.state(shared).isr)), (Some(2), vec![2, 3]));
    assert_eq!(rig.leader(lagging), Some(1));
    rig.set_isr(lagging, &[1, 2]);
    assert_eq!(rig.leader(lagging), Some(2));
    rig.set_isr(shared, &[1, 2, 3]);
    assert_eq!(sorted(&rig.state(shared).isr), [2, 3]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_bytes_never_panic(edits in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let (mut rig, id) = Rig::with_partition(2, &[("retention.ms", "1")]);
        let damage = |mut bytes: Vec<u8>| {
            let len = bytes.len();
            edits.iter().for_each(|&(at, byte)| bytes[at % len] = byte);
            bytes
        };
        if let Ok(image) = Image::decode(&damage(rig.image.encode())) {
            prop_assert_eq!(image.partitions().count(), image.partition_count());
        }
        for request in [rig.proposal(id, &[1]), Request::Register(rig.registration(2))] {
            if let Ok(request) = Request::decode(&damage(request.encode())) {
                rig.ask(request);
            }
        }
    }
}
