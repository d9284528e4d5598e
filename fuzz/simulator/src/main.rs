//! Runs a range of seeds on several threads, or one seed with its logs, or the run at scale.

mod allocator;

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{panic, thread};

use clap::{Args, Parser, value_parser};
use skidway_simulator::{Counts, Report, Scale, Size, run, run_library, run_scale};
use tracing::Level;

/// Runs whole Skidway clusters from seeds, under faults, and checks what their clients saw.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// One seed, or a range such as 0..10000, which leaves out its end.
    #[arg(default_value = "0..100", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Runs a single node instead of a cluster.
    #[arg(long)]
    one_node: bool,
    /// Makes every seed large, not one in 53: up to 64 shards, 12 nodes and 400 partitions.
    #[arg(long)]
    large: bool,
    /// Has the clients use skidway-client, instead of speaking the protocol themselves.
    #[arg(long)]
    library: bool,
    /// How many seeds run at once [default: one a CPU].
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// Prints logs down to this level (error, warn, info, debug or trace), one seed at a time.
    #[arg(long, value_name = "LEVEL", conflicts_with = "jobs")]
    log: Option<Level>,
    /// Runs each seed twice, and fails it unless both runs are the same to the last byte.
    #[arg(long)]
    twice: bool,
    /// Stops after this many seeds have failed.
    #[arg(long, value_name = "N", default_value = "10")]
    max_failures: NonZeroUsize,
    /// Measures one very large cluster instead, with the first seed.
    #[arg(long, conflicts_with_all = ["one_node", "large", "library", "jobs", "twice"])]
    scale: bool,
    #[command(flatten)]
    scale_options: ScaleOptions,
}

#[derive(Args)]
#[group(requires = "scale")]
#[command(next_help_heading = "With --scale")]
struct ScaleOptions {
    /// The number of brokers.
    #[arg(long, value_name = "N", default_value = "30", value_parser = value_parser!(i32).range(3..))]
    nodes: i32,
    /// The shards of each.
    #[arg(long, value_name = "N", default_value = "64")]
    shards: NonZeroUsize,
    /// The partitions of the whole cluster.
    #[arg(long, value_name = "N", default_value = "4000")]
    partitions: NonZeroUsize,
    /// Each node's budget for memory.
    #[arg(long, value_name = "MIB", default_value = "256", value_parser = value_parser!(u32).range(1..))]
    memory: u32,
    /// How many batches a producer sends to warm up, and then again to be measured.
    #[arg(long, value_name = "N", default_value = "500")]
    batches: NonZeroUsize,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|error| format!("{text:?}: {error}"));
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)?..number(end)?,
        None => number(text)?..number(text)?.saturating_add(1),
    };
    if seeds.is_empty() {
        return Err("the range holds no seed".into());
    }
    Ok(seeds)
}

enum Outcome {
    Ran(Report),
    Diverged,
    Panicked(String),
}

thread_local! {
    /// The seed that this thread is running.
    static SEED: Cell<Option<u64>> = const { Cell::new(None) };
}

#[derive(Clone)]
struct Worker {
    options: Arc<Options>,
    seeds: Arc<Mutex<Range<u64>>>,
    outcomes: Sender<(u64, Outcome)>,
}

impl Worker {
    fn spawn(&self) {
        let worker = self.clone();
        thread::spawn(move || {
            while let Some(seed) = worker.next_seed() {
                SEED.set(Some(seed));
                drop(worker.outcomes.send((seed, worker.run(seed))));
            }
        });
    }

    fn next_seed(&self) -> Option<u64> {
        self.seeds.lock().ok()?.next()
    }

    fn run(&self, seed: u64) -> Outcome {
        let Options { one_node, large, library, log, twice, .. } = *self.options;
        let size = if one_node { Size::OneNode } else { Size::Cluster };
        let size = if large { size.large() } else { size };
        let run = if library { run_library } else { run };
        let report = run(seed, size, log);
        if twice && run(seed, size, None) != report {
            return Outcome::Diverged;
        }
        Outcome::Ran(report)
    }

    /// A release build aborts once the panic hook returns. So the hook reports the seed, starts
    /// another worker and never returns.
    fn survive_panics(&self) {
        let (worker, usual) = (self.clone(), panic::take_hook());
        panic::set_hook(Box::new(move |panic| {
            let Some(seed) = SEED.get() else {
                return usual(panic);
            };
            if worker.options.log.is_some() {
                usual(panic);
            }
            drop(worker.outcomes.send((seed, Outcome::Panicked(panic.to_string()))));
            worker.spawn();
            loop {
                thread::park();
            }
        }));
    }
}

#[derive(Default)]
struct Summary {
    seeds: u64,
    failures: usize,
    counts: Counts,
    virtual_time: Duration,
    /// The same whatever the order in which seeds finish.
    digest: u64,
}

impl Summary {
    /// Counts an outcome, and gives what was wrong with it, if anything.
    fn add(&mut self, outcome: Outcome) -> Option<String> {
        self.seeds += 1;
        let failure = match outcome {
            Outcome::Ran(report) => {
                self.counts.merge(&report.counts);
                self.virtual_time += report.elapsed;
                self.digest = self.digest.wrapping_add(report.digest);
                report.result.err()?.to_string()
            }
            Outcome::Diverged => "its second run differed from its first".into(),
            Outcome::Panicked(message) => message,
        };
        self.failures += 1;
        Some(failure)
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.scale { measure_at_scale(&options) } else { run_seeds(Arc::new(options)) }
}

fn measure_at_scale(options: &Options) -> ExitCode {
    let ScaleOptions { nodes, shards, partitions, memory, batches } = options.scale_options;
    let scale = Scale {
        nodes,
        shards: shards.get(),
        partitions: partitions.get(),
        memory: (memory as usize) << 20,
        batches: batches.get(),
    };
    let (seed, start) = (options.seeds.start, Instant::now());
    match run_scale(scale, seed, options.log, allocator::heap) {
        Ok(report) => {
            println!("{report}\nSeed {seed} took {:.1?}.", start.elapsed());
            ExitCode::SUCCESS
        }
        Err(violation) => {
            println!("seed {seed} failed: {violation}");
            ExitCode::FAILURE
        }
    }
}

fn run_seeds(options: Arc<Options>) -> ExitCode {
    let start = Instant::now();
    let (outcomes, finished) = mpsc::channel();
    let worker = Worker {
        seeds: Arc::new(Mutex::new(options.seeds.clone())),
        options: Arc::clone(&options),
        outcomes,
    };
    worker.survive_panics();
    let jobs = options.jobs.or(thread::available_parallelism().ok());
    let jobs = jobs.filter(|_| options.log.is_none()).map_or(1, usize::from);
    (0..jobs).for_each(|_| worker.spawn());

    let mut summary = Summary::default();
    for (_, (seed, outcome)) in options.seeds.clone().zip(finished) {
        if let Some(failure) = summary.add(outcome) {
            let size = if options.one_node { " --one-node" } else { "" };
            let library = if options.library { " --library" } else { "" };
            let large = if options.large { " --large" } else { "" };
            println!("seed {seed} failed: {failure}");
            println!(
                "  replay: cargo run --release -p skidway-simulator -- {seed}{size}{large}{library} --log debug"
            );
        }
        if summary.failures == options.max_failures.get() {
            break;
        }
    }
    println!(
        "{}{} seeds, {} failed; {:.0?} of virtual time in {:.1?}; digest {:016x}",
        summary.counts,
        summary.seeds,
        summary.failures,
        summary.virtual_time,
        start.elapsed(),
        summary.digest
    );
    ExitCode::from(u8::from(summary.failures > 0))
}
