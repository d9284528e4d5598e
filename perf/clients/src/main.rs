//! Measures skidway-client beside the rdkafka crate on one broker. `run` starts both.

mod meter;
mod ours;
mod pace;
mod theirs;

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_client::admin::NewTopic;
use skidway_client::{Admin, blocking};

use crate::meter::Cost;

const PARTITIONS: i32 = 8;
const LINGER_MS: u64 = 5;

struct Load {
    bootstrap: String,
    topic: String,
    value: Vec<u8>,
    records: usize,
}

impl Load {
    fn warm_up(&self) -> usize {
        self.records / 4
    }
}

/// Every run's value of each figure, by workload, figure and client.
#[derive(Default)]
struct Figures(BTreeMap<(String, &'static str, &'static str), Vec<f64>>);

impl Figures {
    fn add(&mut self, workload: &str, figure: &'static str, client: &'static str, value: f64) {
        self.0.entry((workload.to_owned(), figure, client)).or_default().push(value);
    }

    fn add_cost(&mut self, workload: &str, client: &'static str, cost: Cost) {
        self.add(workload, "records/s", client, cost.records_a_second);
        self.add(workload, "records/CPU-s", client, cost.records_a_cpu_second);
        self.add(workload, "allocations/record", client, cost.allocations_a_record);
    }

    fn add_times(
        &mut self,
        workload: &str,
        client: &'static str,
        (mut times, cost): (Vec<Duration>, Cost),
    ) {
        times.sort();
        for (figure, thousandths) in [("p50 µs", 500), ("p99 µs", 990), ("p99.9 µs", 999)] {
            let time = times[times.len() * thousandths / 1000];
            self.add(workload, figure, client, time.as_secs_f64() * 1e6);
        }
        self.add(workload, "records/CPU-s", client, cost.records_a_cpu_second);
    }

    fn print(self) {
        println!("The median of the runs, and their range:");
        for ((workload, figure, client), mut values) in self.0 {
            values.sort_by(f64::total_cmp);
            let digits = if figure.starts_with("allocations") { 4 } else { 0 };
            let [median, least, most] = [values.len() / 2, 0, values.len() - 1]
                .map(|index| format!("{:.digits$}", values[index]));
            println!("{workload:18} {figure:19} {client:17} {median:>9}  ({least} to {most})");
        }
    }
}

struct Bench {
    bootstrap: String,
    admin: blocking::Admin,
    runtime: tokio::runtime::Runtime,
    figures: Figures,
}

impl Bench {
    /// Runs `trial` on a new topic, and deletes it. A paced trial states no `records`, and gets
    /// one partition, so that the clients' ways of choosing one play no part.
    fn on_topic(
        &mut self,
        cached: bool,
        size: usize,
        records: usize,
        trial: impl FnOnce(&mut Self, &Load),
    ) {
        let topic = format!("bench-{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos());
        let new = NewTopic::new(&topic).partitions(if records == 0 { 1 } else { PARTITIONS });
        self.admin.create_topic(&new.config("write.caching", cached.to_string())).unwrap();
        let load =
            Load { bootstrap: self.bootstrap.clone(), topic, value: vec![b'x'; size], records };
        trial(self, &load);
        self.admin.delete_topic(&load.topic).unwrap();
        // The broker's deleting the files must not fall into the next trial.
        std::thread::sleep(Duration::from_millis(500));
    }

    fn latency(&mut self) {
        for (workload, cached) in [("latency, cached", true), ("latency, flushed", false)] {
            self.on_topic(cached, 100, 0, |Self { runtime, figures, .. }, load| {
                figures.add_times(workload, "skidway", runtime.block_on(ours::latency(load)));
                let by_future = runtime.block_on(theirs::latency_by_future(load));
                figures.add_times(workload, "rdkafka, future", by_future);
                figures.add_times(workload, "rdkafka, callback", theirs::latency_by_callback(load));
            });
        }
    }

    /// Each client reads what the other wrote, and so checks it, and both read what one wrote.
    fn throughput(&mut self) {
        for (size, records) in [(100, 2_000_000), (1000, 400_000)] {
            let [produce, consume] = ["produce", "consume"].map(|it| format!("{it}, {size} B"));
            self.on_topic(false, size, records, |Self { runtime, figures, .. }, load| {
                figures.add_cost(&produce, "skidway", runtime.block_on(ours::produce(load)));
                theirs::consume(load);
            });
            self.on_topic(false, size, records, |Self { runtime, figures, .. }, load| {
                figures.add_cost(&produce, "rdkafka", theirs::produce(load));
                figures.add_cost(&consume, "skidway", runtime.block_on(ours::consume(load)));
                figures.add_cost(&consume, "rdkafka", theirs::consume(load));
            });
        }
    }
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let usage = "usage: skidway-client-bench HOST:PORT RUNS [latency] [throughput]";
    let known = |name: &String| ["latency", "throughput"].contains(&name.as_str());
    let (bootstrap, runs, chosen) = match &arguments[..] {
        [bootstrap, runs, chosen @ ..] if chosen.iter().all(known) => (bootstrap, runs, chosen),
        _ => {
            eprintln!("{usage}");
            std::process::exit(2);
        }
    };
    let wanted = |name| chosen.is_empty() || chosen.iter().any(|it| it == name);
    let mut bench = Bench {
        bootstrap: bootstrap.clone(),
        admin: Admin::builder(bootstrap).build_blocking().unwrap(),
        runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
        figures: Figures::default(),
    };
    println!("librdkafka {}", rdkafka::util::get_rdkafka_version().1);
    for _ in 0..runs.parse().expect(usage) {
        if wanted("latency") {
            bench.latency();
        }
        if wanted("throughput") {
            bench.throughput();
        }
    }
    bench.figures.print();
}
