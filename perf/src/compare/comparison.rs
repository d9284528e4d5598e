//! What all workloads of a comparison share: the machine, the brokers and the report.

use std::cell::{RefCell, RefMut};
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use skidway_test_kit::client::{Access, Admin, tls_config};
use skidway_test_kit::system::{Cpus, interrupt};
use skidway_test_kit::{CertificateAuthority, Kafka, Layout, Skidway};

use super::cluster_setup::{ClusterSetup, Implementation};
use super::trial::Trial;
use super::tuning::Tuning;
use super::{Broker, Options, Workload};
use crate::report::{Metric, Report, Subject, round};
use crate::system::{WarmPages, disk, usage};

/// Which CPUs the brokers and the load run on.
#[derive(Clone)]
pub(super) struct Placement {
    pub(super) all: Cpus,
    pub(super) brokers: Cpus,
    pub(super) load: Cpus,
}

impl Placement {
    fn choose(brokers: Option<Cpus>) -> Result<Self> {
        let all = Cpus::allowed()?;
        let brokers = brokers.unwrap_or_else(|| all.last());
        ensure!(
            brokers.without(&all).is_none(),
            "--cpus {brokers} is not within the CPUs of this process, {all}"
        );
        let load = all.without(&brokers);
        let load = load.context("the load needs a CPU that the brokers do not use")?;
        Ok(Self { all, brokers, load })
    }
}

/// The thread that makes one runs on the load's CPUs until it calls [`finish`](Self::finish).
pub(super) struct Comparison<'a> {
    pub(super) options: &'a Options,
    pub(super) placement: Placement,
    pub(super) tuning: Tuning,
    implementations: Vec<Implementation>,
    report: RefCell<Report>,
    results: PathBuf,
    pages: RefCell<Option<WarmPages>>,
    start: Instant,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(options: &'a Options) -> Result<Self> {
        let placement = Placement::choose(options.cpus.clone())?;
        let results = options.results_directory();
        let directory = &options.dir;
        fs::create_dir_all(directory).with_context(|| format!("creating {directory:?}"))?;
        Report::prepare_directory(&results)?;
        let (tuning, why) = match (options.kafka_tuning, Tuning::recall(&options.dir)) {
            (Some(named), _) => (named, "as named"),
            (None, swept) => swept?.map_or((Tuning::default(), "not swept here"), |best| {
                (best, "the best of a sweep")
            }),
        };
        let comparison = Self {
            options,
            placement,
            tuning,
            implementations: implementations(options)?,
            report: RefCell::default(),
            results,
            pages: RefCell::default(),
            start: Instant::now(),
        };
        comparison.report().conditions = comparison.describe(why)?;
        comparison.report().save(&comparison.results)?;
        eprintln!("Saving results in {:?}", comparison.results);
        usage::raise_open_files_limit()?;
        comparison.placement.load.pin_this_thread()?;
        Ok(comparison)
    }

    pub(super) fn finish(self) -> Result<Report> {
        self.placement.all.pin_this_thread()?;
        eprintln!("The results are in {:?}", self.results);
        Ok(self.report.into_inner())
    }

    pub(super) fn implementations_for(&self, workload: Workload) -> Vec<&Implementation> {
        let is_for_kafka = workload.is_for_kafka(self.options.only == Some(Broker::Kafka));
        let takes_part = |it: &&Implementation| match it {
            Implementation::Skidway(_) => true,
            Implementation::Portable(_) => workload.is_for_portable(),
            Implementation::Baseline(_) => workload.is_for_baseline(),
            Implementation::Kafka(_) => is_for_kafka,
        };
        self.implementations.iter().filter(takes_part).collect()
    }

    /// Starts a cluster. Those that are up together need ports at different offsets.
    pub(super) fn open(
        &self,
        implementation: &Implementation,
        setup: ClusterSetup,
        port_offset: u16,
    ) -> Result<Trial<'_>> {
        let directory = tempfile::tempdir_in(std::path::absolute(&self.options.dir)?)?;
        let mut layout = setup.layout(self, directory.path())?;
        layout.first_port += port_offset;
        let has_tls = setup == ClusterSetup::Tuned { nodes: 1 }
            && self.options.selected().contains(&Workload::Tls);
        let tls = has_tls.then(|| listen_with_tls(&mut layout)).transpose()?;
        self.announce(&format!("Starting {} × {}", layout.nodes, implementation.subject()));
        let cluster = implementation.start(setup, layout, self)?;
        let mut trial = Trial::new(self, implementation.subject(), cluster, directory);
        trial.tls = tls;
        if trial.subject == Subject::Kafka && setup.is_tuned() {
            trial.attempt(Trial::warm_new_jvms)?;
        }
        Ok(trial)
    }

    pub(super) fn report(&self) -> RefMut<'_, Report> {
        self.report.borrow_mut()
    }

    pub(super) fn record(&self, case: &str, metric: Metric, subject: Subject, value: f64) {
        eprintln!("  {case}, {subject}: {} {}", round(value), metric.name);
        self.report().add(case, metric, subject, value);
    }

    pub(super) fn announce(&self, step: &str) {
        let seconds = self.start.elapsed().as_secs();
        eprintln!("[{}:{:02}] {step}", seconds / 60, seconds % 60);
    }

    /// Notes how a step ended, and saves the report.
    pub(super) fn finish_step(&self, step: &str, result: Result<()>) {
        if let Err(error) = result {
            let failure = format!("{step}: {error:#}");
            eprintln!("FAILED: {failure}");
            self.report().failures.push(failure);
        }
        self.save();
    }

    /// A failure is no reason to stop, since the table is printed at the end as well.
    pub(super) fn save(&self) {
        if let Err(error) = self.report().save(&self.results) {
            eprintln!("warning: {error:#}");
        }
    }

    /// Readies enough free memory for what one run writes to the page cache.
    pub(super) fn warm_pages(&self) -> Result<()> {
        interrupt::check()?;
        let bytes = (self.options.limit().bytes / 4 * 5).min(usage::machine_memory()? / 4);
        let pages = WarmPages::new(bytes as usize).context("warming memory")?;
        self.pages.replace(Some(pages));
        Ok(())
    }

    fn describe(&self, why_this_tuning: &str) -> Result<Vec<String>> {
        let (options, Placement { all, brokers, load }) = (self.options, &self.placement);
        let cores = match brokers.numbers().len() {
            1 => "one core".into(),
            count => format!("{count} cores"),
        };
        let mut lines = vec![
            format!(
                "{} CPUs ({}), {:.0} GB, Linux {}, {}",
                all.numbers().len(),
                usage::field("/proc/cpuinfo", "model name").unwrap_or("unknown model".into()),
                usage::machine_memory()? as f64 / 1e9,
                fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
                disk::file_system(&options.dir).unwrap_or("unknown file system".into()),
            ),
            format!("Brokers on {cores} (CPU {brokers}), load on CPU {load}"),
            format!(
                "{} runs of {:?} or {} MB, {} requests in flight; MB is 10⁶ bytes of uncompressed values",
                options.repeats, options.seconds, options.megabytes, options.in_flight
            ),
        ];
        if brokers.numbers().len() < 3 {
            lines.push(format!("Three nodes share {cores} and one disk: they are oversubscribed"));
        }
        if options.quick {
            lines.push("A quick run: Kafka would do better with a longer warm-up".into());
        }
        lines.extend(self.implementations.iter().map(|it| it.describe(self, why_this_tuning)));
        Ok(lines)
    }
}

/// Gives a lone node a listener with TLS, and returns a client of that listener.
fn listen_with_tls(layout: &mut Layout) -> Result<Admin> {
    let (authority, keys) = (CertificateAuthority::new(), layout.directory.join("node.pem"));
    fs::write(&keys, authority.issue("node", layout.ip.into()))?;
    let address = layout.add_listener("SSL");
    let with_type = layout.clone().set("ssl.keystore.type", "PEM");
    *layout = with_type.set("ssl.keystore.location", &keys.to_string_lossy());
    let tls = Some(tls_config(authority.roots(), None)?);
    let access = Access { tls, login: None };
    Ok(Admin::with_access(vec![address.into()], access))
}

fn implementations(options: &Options) -> Result<Vec<Implementation>> {
    let (mut implementations, is_kafka_alone) = (Vec::new(), options.only == Some(Broker::Kafka));
    let is_for_kafka = |workload: &Workload| workload.is_for_kafka(is_kafka_alone);
    if !is_kafka_alone {
        let named = options.skidway.as_ref().map(Skidway::at);
        let mut skidway = named.map_or_else(|| Skidway::build("release"), Ok)?;
        let portable = skidway.clone().with("--io", "portable");
        let has_portable =
            options.only.is_none() && options.selected().iter().any(|it| it.is_for_portable());
        if has_portable {
            // Otherwise it might fall back to the portable back end, and be compared with itself.
            skidway = skidway.with("--io", "uring");
        }
        implementations.push(Implementation::Skidway(skidway));
        implementations.extend(has_portable.then_some(Implementation::Portable(portable)));
        let baseline = options.baseline.as_ref().map(Skidway::at);
        implementations.extend(baseline.map(Implementation::Baseline));
    }
    if options.only != Some(Broker::Skidway) && options.selected().iter().any(is_for_kafka) {
        implementations.push(Implementation::Kafka(Kafka::fetch()?));
    }
    ensure!(!implementations.is_empty(), "these workloads are for Skidway only");
    Ok(implementations)
}
