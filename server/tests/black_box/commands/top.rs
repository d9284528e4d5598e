//! `skidway top`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::ensure;
use skidway_test_kit::{Node, eventually};

use super::clients::Named;
use super::{Running, skidway, terminal};

const LEAVE_SCREEN: &str = "\x1b[?1049l";

#[test]
fn one_sample_has_the_brokers_shards_topics_clients_and_groups() {
    let node = Node::isolated().with("--shards", 2).started();
    let mut client = node.create_topic(1, &[]);
    client.write(0, b"first");
    client.commit("readers", 0, 0);
    let is_done = AtomicBool::new(false);
    let (sample, rows) = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                client.write(0, &[7; 100]);
            }
        });
        let sampled = scope.spawn(|| {
            let sample = eventually(|| {
                let sample = skidway(&node, "top --interval 200ms").json();
                ensure!(sample["topics"]["rows"][0]["records_in_rate"].as_f64() > Some(0.0));
                ensure!(sample["brokers"]["rows"][0]["bytes_in_rate"].as_f64() > Some(0.0));
                Ok(sample)
            });
            (sample, skidway(&node, "top --interval 200ms -n 1").rows())
        });
        let sampled = sampled.join();
        is_done.store(true, Relaxed);
        sampled.unwrap()
    });
    assert_eq!(sample["topics"]["rows"][0]["name"], "orders");
    assert_eq!(sample["shards"]["rows"].as_array().unwrap().len(), 2);
    assert!(sample["clients"]["rows"].to_string().contains("skidway-perf"));
    assert_eq!(sample["groups"]["rows"][0]["id"], "readers", "{}", sample["groups"]);
    assert!(sample["groups"]["rows"][0]["lag"].as_u64() > Some(0));
    for start in ["1 broker, ", "BROKER SHARD", "(and at least 1 more)", "orders ", "readers "] {
        assert!(rows.iter().any(|row| row.starts_with(start)), "{start}: {rows:#?}");
    }
    skidway(&node, "top --interval 1ms").fails(2, &["at least 200ms"]);
}

/// `top` on a terminal.
struct Watched {
    running: Running,
    screen: File,
    terminal: File,
    modes_before: String,
}

impl Watched {
    fn start(node: &Node) -> Self {
        let (screen, terminal) = terminal();
        let (modes_before, copy) = (stty(&terminal, "-g"), || terminal.try_clone().unwrap());
        let top = skidway(node, "top --interval 200ms");
        let running = top.with(|it| it.env("TERM", "xterm").stdin(copy()).stdout(copy())).start();
        Self { running, screen, terminal, modes_before }
    }

    /// What is shown from now until `text`.
    fn read_until(&mut self, text: &str) -> String {
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(text.as_bytes()) {
            self.screen.read_exact(&mut byte).unwrap();
            shown.extend(byte);
            assert!(shown.len() < 1 << 18, "no {text:?} in {}", String::from_utf8_lossy(&shown));
        }
        String::from_utf8_lossy(&shown).into()
    }

    /// Its exit code, once it has given the terminal back as it was.
    fn finish(mut self) -> Option<i32> {
        self.read_until(LEAVE_SCREEN);
        let code = self.running.finish().code;
        assert_eq!(stty(&self.terminal, "-g"), self.modes_before);
        code
    }
}

fn stty(terminal: &File, argument: &str) -> String {
    let output = Command::new("stty").arg(argument).stdin(terminal.try_clone().unwrap()).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn on_a_terminal_keys_choose_the_view_names_stay_text_and_every_exit_restores_it() {
    let node = Node::isolated().started();
    let mut client = Named::open(node.address(), "a\x1b]0;b\x07");
    client.ask_for_metadata(1);

    let mut top = Watched::start(&node);
    let overview = top.read_until(r"a\x1b]0;");
    assert!(!(overview + &top.read_until("q Quit")).contains("\x1b]"));
    assert_ne!(stty(&top.terminal, "-g"), top.modes_before);
    top.screen.write_all(b"3").unwrap();
    top.read_until("REPLICAS");
    top.screen.write_all(b"p").unwrap();
    top.read_until("PAUSED");
    top.screen.write_all(b"q").unwrap();
    assert_eq!(top.finish(), Some(0));

    let mut top = Watched::start(&node);
    top.read_until("q Quit");
    top.running.child.signal(super::Signal::Terminate).unwrap();
    assert_eq!(top.finish(), Some(130));
}
