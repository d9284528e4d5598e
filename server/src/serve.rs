//! `skidway serve`: the life of the process, from reading its settings to its exit.

mod ephemeral;
mod error;
mod plan;
mod security;

use std::io::Write;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use skidway_broker::{Event, Node, NodeError, NodeLog, Resources};
use skidway_linux::{Backend, DataDir, LinuxMachine, StartError};
use skidway_settings::{Address, Settings};
use tracing::{info, warn};

use self::error::ServeError;
use self::plan::StartupPlan;
use crate::config::ServeArguments;
use crate::monitor::{Monitor, NodeInfo};
use crate::tls::{Certificates, TlsMachine};
use crate::{http, logging};

/// The whole command.
pub(crate) fn main(arguments: &ServeArguments) -> ExitCode {
    let outcome = StartupPlan::new(arguments).and_then(|mut plan| {
        let (secrets, certificates) = security::load(&plan.settings, arguments.check)?;
        if arguments.check {
            print_check_result(&plan);
            return Ok(());
        }
        let log = logging::start(plan.settings.log_format);
        plan.settings = plan.settings.with_secrets(secrets);
        run(plan, certificates, log)
    });
    let Err(error) = outcome else {
        logging::flush();
        return ExitCode::SUCCESS;
    };
    logging::last_line(error.to_string());
    error.exit_code()
}

/// What `--check` prints when it finds no problem.
fn print_check_result(plan: &StartupPlan) {
    let (settings, placement) = (&plan.settings, &plan.placement);
    let (id, dirs) = (settings.node_id, data_dirs(settings));
    let mut report =
        format!("No setting needs attention: node {id}, data in {dirs}, {placement}.\n");
    for name in &plan.ignored {
        report += &format!("Ignored, as it has no meaning here: {}\n", name.escape_debug());
    }
    drop(io::stdout().write_all(report.as_bytes()));
}

/// Runs a node until it is told to stop, or fails.
fn run(
    plan: StartupPlan,
    certificates: Arc<Certificates>,
    log: Arc<dyn NodeLog>,
) -> Result<(), ServeError> {
    let (settings, placement) = (&plan.settings, &plan.placement);
    // From here on a signal is handled once the node has started, and does not kill it half way.
    let signals = Signals::new([SIGTERM, SIGINT])?;
    if !plan.ephemeral.is_empty() {
        // Closing its terminal is a usual way to stop such a node.
        signals.add_signal(SIGHUP)?;
    }
    skidway_linux::disable_huge_pages();
    let resources = Resources {
        store_config: skidway_broker::StoreConfig::new,
        shards: settings.shards,
        memory: settings.memory,
        open_files: open_files(settings.shards, settings.data_dirs.len())?,
    };
    let http = bind_http(&plan)?;
    // So that the log's thread, too, is on the node's CPUs.
    placement.cpus.confine_this_thread().map_err(StartError::Thread)?;
    logging::start_writer()?;
    let data_dirs = if plan.ephemeral.is_empty() {
        DataDir::all_durable(&settings.data_dirs)?
    } else {
        let dirs = settings.data_dirs.iter().map(|dir| DataDir::existing(dir));
        dirs.collect::<Result<_, _>>()?
    };
    let machine = LinuxMachine::new(placement.clone(), settings.io, data_dirs.clone())?
        .with_zero_copy_from(settings.zero_copy_send_bytes);
    log_startup(&plan, &data_dirs);
    security::log_startup(settings);
    Arc::clone(&certificates).reload_in_background()?;
    crate::secrets::follow_in_background(settings)?;

    let (sender, events) = mpsc::channel();
    // The receiver goes only when the process is about to exit.
    let report = move |event| drop(sender.send(event));
    let access = http::HttpAccess::new(settings);
    let secured = TlsMachine { plain: &machine, certificates };
    let node = skidway_broker::start(
        &secured,
        settings.clone(),
        resources,
        Some(Arc::clone(&log)),
        report,
    )?;
    log_backend(&machine);
    let node_info = NodeInfo {
        node_id: settings.node_id,
        memory: settings.memory,
        open_files_limit: skidway_linux::raise_open_files_limit(),
        threads: machine.loads(),
        backends: [Backend::Uring, Backend::Portable].map(|it| (it, machine.threads_on(it))),
        data_dirs,
        certificates: secured.certificates,
        controller_log: (!settings.roles.broker).then_some(log),
    };
    let address = http[0].local_addr()?.as_socket().expect("it is TCP");
    http::serve(http, Monitor::new(node.clone(), node_info), access)?;
    info!("listening for HTTP on {address}");
    let ephemeral_dirs = plan.ephemeral.iter().map(|it| it.root().into());
    stop_on_signal(signals, node, ephemeral_dirs.collect())?;
    log_events(&events)?;
    // Everything has been flushed. A thread can be waiting now only for a disk that has failed.
    if !machine.join_within(std::time::Duration::from_secs(30)) {
        tracing::warn!("a disk has still not answered after 30 s; stopping without it");
    }
    info!("stopped");
    Ok(())
}

fn bind_http(plan: &StartupPlan) -> Result<Vec<socket2::Socket>, ServeError> {
    let bind =
        |address: &Address| skidway_linux::bind_all(&skidway_linux::resolve(&address.to_string())?);
    let address = &plan.settings.http;
    let bound = match bind(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && plan.takes_any_http_port => {
            bind(&Address { port: 0, ..address.clone() })
        }
        bound => bound,
    };
    bound.map_err(|error| ServeError::Http(address.clone(), error))
}

/// The descriptors that are left for logs and connections.
fn open_files(shards: usize, dirs: usize) -> Result<usize, ServeError> {
    const PER_THREAD: usize = 8;
    const PER_PROCESS: usize = 16 + http::MAX_CONNECTIONS;
    const MIN_PER_STORE: usize = 32;
    let limit = skidway_linux::raise_open_files_limit() as usize;
    let taken = PER_PROCESS + PER_THREAD * (shards + 1);
    match taken + MIN_PER_STORE * shards * dirs {
        least if limit < least => Err(ServeError::TooFewFiles { limit, least }),
        _ => Ok(limit - taken),
    }
}

fn data_dirs(settings: &Settings) -> String {
    Vec::from_iter(settings.data_dirs.iter().map(|dir| format!("{dir:?}"))).join(" and ")
}

fn log_startup(plan: &StartupPlan, dirs: &[DataDir]) {
    let (settings, placement) = (&plan.settings, &plan.placement);
    let version = env!("CARGO_PKG_VERSION");
    info!("Skidway {version}, node {}", settings.node_id);
    if !plan.ignored.is_empty() {
        let names = plan.ignored.join(", ");
        warn!("ignoring Kafka settings that have no meaning here: {names}");
    }
    info!("data in {}", data_dirs(settings));
    if !plan.ephemeral.is_empty() {
        warn!("this node is ephemeral and keeps nothing: its data is removed when it stops");
    }
    for DataDir { path, missing_feature } in dirs {
        if let Some(feature) = missing_feature {
            info!("the file system of {path:?} has no {feature}: using buffered I/O and flushes");
        }
    }
    if settings.roles.broker {
        info!("{placement}");
        info!("{} MiB for buffers and cache", settings.memory >> 20);
    } else {
        info!("no shards, controller on CPUs {}", placement.controller);
    }
}

fn log_backend(machine: &LinuxMachine) {
    let [uring, portable] = [Backend::Uring, Backend::Portable].map(|it| machine.threads_on(it));
    let backend = match (uring, portable) {
        (_, 0) => "io_uring".into(),
        (0, _) => "the portable back end".into(),
        _ => format!("io_uring on {uring} threads and the portable back end on {portable}"),
    };
    match machine.why_portable() {
        Some(cause) => info!("I/O through {backend}, since {cause}"),
        None => info!("I/O through {backend}"),
    }
}

/// The first signal stops the node cleanly. A second removes the `ephemeral` directories and exits
/// at once.
fn stop_on_signal(mut signals: Signals, node: Node, ephemeral: Vec<PathBuf>) -> io::Result<()> {
    let wait = move || {
        let mut signals = signals.forever();
        signals.next();
        info!("stopping; a second signal ends the process at once");
        node.shut_down();
        if let Some(signal) = signals.next() {
            for dir in ephemeral {
                drop(fs::remove_dir_all(dir));
            }
            process::exit(128 + signal);
        }
    };
    thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
}

/// Logs the node's progress until it stops.
fn log_events(events: &mpsc::Receiver<Event>) -> Result<(), NodeError> {
    loop {
        match events.recv().expect("a node reports that it has stopped") {
            Event::Listening(addresses) => {
                if let Some(address) = addresses.peers {
                    info!("listening for peers on {address}");
                }
                for address in addresses.clients {
                    info!("listening for clients on {address}");
                }
            }
            Event::Serving => info!("serving"),
            Event::Stopped(outcome) => return outcome,
        }
    }
}
