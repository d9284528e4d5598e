//! Groups shared with Java's consumer. The `rust-groups` interop suite runs these, with
//! `groups/Member.java` on the class path.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use super::groups::RebalanceProtocol;
use super::*;

struct JavaMember {
    process: Child,
    reads: Receiver<Read>,
}

impl JavaMember {
    fn start(rebalancing: RebalanceProtocol, topic: &str) -> Self {
        let (group, protocol) = (format!("readers-of-{topic}"), format!("{rebalancing:?}"));
        let mut process = Command::new("java")
            .args(["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
            .args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "Member"])
            .args([&cluster::shared().bootstrap(), &group, topic])
            .arg(protocol.to_lowercase())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, reads) = mpsc::channel();
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let ["read", index, offset, value] = Vec::from_iter(line.split(' '))[..] {
                    let (index, offset) = (index.parse().unwrap(), offset.parse().unwrap());
                    _ = sender.send((index, offset, value.into()));
                }
            }
        });
        Self { process, reads }
    }

    fn leave(&mut self) {
        writeln!(self.process.stdin.as_ref().unwrap()).unwrap();
    }
}

impl Drop for JavaMember {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Sends one number after another to all six partitions, until a round is split between the two
/// with `ours` partitions going to `consumer`. Returns the next number.
async fn share(consumer: &Consumer, java: &JavaMember, topic: &str, from: i64, ours: usize) -> i64 {
    for number in from.. {
        fill(cluster::shared(), topic, 0..6, number..number + 1).await;
        let (mut by_us, mut by_java) = (Vec::new(), Vec::new());
        let round = expected(0..6, number..number + 1);
        while !round.iter().all(|read| by_us.contains(read) || by_java.contains(read)) {
            let event = consumer.poll_timeout(Duration::from_millis(200)).await;
            by_us.extend(event.unwrap().iter().flat_map(reads));
            by_java.extend(java.reads.try_iter());
        }
        by_us.retain(|read| round.contains(read));
        by_java.retain(|read| round.contains(read));
        if (by_us.len(), by_java.len()) == (ours, 6 - ours) {
            return number + 1;
        }
    }
    unreachable!()
}

async fn each_leads_in_turn(rebalancing: RebalanceProtocol) {
    let cluster = cluster::shared();
    // In the consumer protocol Java subscribes to every topic that begins with the name.
    let topic = &format!("shared-{rebalancing:?}");
    let new = skidway_test_kit::client::Topic::new(topic, 6, 1);
    cluster.admin().create(&new).unwrap();
    let ours = rebalancing.member(builder(cluster), topic);
    assert!(matches!(poll(&ours).await, Event::Assigned(_)));

    let mut java = JavaMember::start(rebalancing, topic);
    let next = unless_hung(share(&ours, &java, topic, 0, 3)).await;
    unless_hung(ours.close()).await.unwrap();
    let bystander = builder(cluster).build().unwrap();
    let next = unless_hung(share(&bystander, &java, topic, next, 0)).await;

    let ours = rebalancing.member(builder(cluster), topic);
    let next = unless_hung(share(&ours, &java, topic, next, 3)).await;
    java.leave();
    unless_hung(share(&ours, &java, topic, next, 6)).await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn eager() {
    each_leads_in_turn(RebalanceProtocol::Eager).await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn cooperative() {
    each_leads_in_turn(RebalanceProtocol::Cooperative).await;
}

#[tokio::test]
#[ignore = "needs Java"]
async fn consumer() {
    each_leads_in_turn(RebalanceProtocol::Consumer).await;
}
