//! `skidway serve`: the life of the process, from reading its settings to its exit.

mod arguments;
mod protection;

use std::io::Write;
use std::net::TcpListener;
use std::process::{self, ExitCode};
use std::str::FromStr;
use std::sync::{Arc, mpsc};
use std::{env, io, path, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use skidway_broker::{Event, Node, NodeError, Resources};
use skidway_settings::{Address, Settings};
use tracing::{info, warn};

pub(crate) use self::arguments::ServeArguments;
use self::protection::{Protection, ProtectionError};
use crate::config::{Config, ConfigError};
use crate::linux::{self, CpuList, LinuxMachine, Placement, PlacementError, StartError};
use crate::monitor::{Facts, Monitor};
use crate::tls::{Keyring, TlsMachine};
use crate::{http, logging};

#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Protection(#[from] ProtectionError),
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error(
        "--memory is {asked} MiB, but this process may use only {usable} MiB: \
         give less, or raise its limit"
    )]
    TooMuchMemory { asked: u64, usable: u64 },
    #[error("the limit on open files is {limit}: raise it to {least} or more with `ulimit -n`")]
    TooFewFiles { limit: usize, least: usize },
    #[error(transparent)]
    Machine(#[from] StartError),
    #[error(
        "cannot serve HTTP on {0}: {1}: free that port, or give --http another address of this machine"
    )]
    Http(Address, io::Error),
    #[error("cannot start the node's threads: {0}: raise the limits on processes and open files")]
    Threads(#[from] io::Error),
    #[error(transparent)]
    Node(#[from] NodeError),
}

impl ServeError {
    /// Like a wrong flag, a wrong setting is 2: starting again will not help.
    fn exit_code(&self) -> ExitCode {
        match self {
            Self::Config(_)
            | Self::Protection(_)
            | Self::Placement(_)
            | Self::TooMuchMemory { .. } => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    }
}

/// The whole command.
pub(crate) fn main(arguments: &ServeArguments) -> ExitCode {
    let outcome = configure(arguments).and_then(|(settings, placement)| {
        let Protection { secrets, keyring } = Protection::load(&settings, arguments.check)?;
        if arguments.check {
            approve(&settings, &placement);
            return Ok(());
        }
        logging::start(settings.log_format);
        run(settings.with_secrets(secrets), placement, keyring)
    });
    let Err(error) = outcome else {
        logging::flush();
        return ExitCode::SUCCESS;
    };
    logging::last_line(error.to_string());
    error.exit_code()
}

/// What `--check` says when it finds nothing.
fn approve(settings: &Settings, placement: &Placement) {
    let (id, dirs) = (settings.node_id, data_dirs(settings));
    let mut report =
        format!("No setting needs attention: node {id}, data in {dirs}, {placement}.\n");
    for name in settings.ignored() {
        report += &format!(
            "Ignored, as it has no meaning here: {}\n",
            name.escape_debug()
        );
    }
    drop(io::stdout().write_all(report.as_bytes()));
}

/// Runs a node until it is told to stop, or fails.
fn run(settings: Settings, placement: Placement, keyring: Arc<Keyring>) -> Result<(), ServeError> {
    // From here on a signal waits for the node, instead of killing it half started.
    let signals = Signals::new([SIGTERM, SIGINT])?;
    linux::refuse_huge_pages();
    let resources = Resources {
        shards: settings.shards,
        memory: settings.memory,
        open_files: open_files(settings.shards, settings.data_dirs.len())?,
    };
    let http = TcpListener::bind(settings.http.to_string());
    let http = http.map_err(|error| ServeError::Http(settings.http.clone(), error))?;
    let machine = LinuxMachine::new(placement.clone())?
        .with_data_dirs(settings.data_dirs.clone())
        .with_zero_copy_from(settings.zero_copy_send_bytes);
    logging::start_writer()?;
    linux::check_data_dirs(&settings.data_dirs)?;
    announce(&settings, &placement);
    protection::announce(&settings);
    Arc::clone(&keyring).keep_fresh()?;

    let (sender, events) = mpsc::channel();
    // The receiver goes only when the process is about to exit.
    let report = move |event| drop(sender.send(event));
    let (node_id, memory) = (settings.node_id, settings.memory);
    let plain = &machine;
    let access = http::Access::new(&settings);
    let secured = TlsMachine { plain, keyring };
    let node = skidway_broker::start(&secured, settings, resources, report)?;
    let facts = Facts {
        node_id,
        memory,
        open_files_limit: linux::raise_open_files_limit(),
        threads: machine.loads(),
        keyring: secured.keyring,
    };
    let address = http.local_addr()?;
    http::serve(http, Monitor::new(node.clone(), facts), access)?;
    info!("listening for HTTP on {address}");
    stop_on_signal(signals, node)?;
    follow(&events)?;
    // All that can be flushed is. What is left are calls to a disk that has been given up.
    if !machine.join_within(std::time::Duration::from_secs(30)) {
        tracing::warn!("a disk has still not answered; not waiting for it");
    }
    info!("stopped");
    Ok(())
}

/// The settings, with those that depend on the machine filled in, and the CPUs for its threads.
fn configure(arguments: &ServeArguments) -> Result<(Settings, Placement), ServeError> {
    let config = Config::gather(arguments, env::vars_os())?;
    let given = config.settings(&[])?;
    let shards = given.is_set("shards").then_some(given.shards);
    let cpus = given.cpus.as_deref().map(CpuList::from_str).transpose()?;
    let placement = Placement::detect(cpus.as_ref(), shards)?;
    let mut found = vec![("shards", placement.shards.len().to_string())];
    // DescribeLogDirs reports them, to someone who doesn't know our working directory.
    let whole = |dir| {
        let text = path::absolute(dir).ok()?.into_os_string().into_string();
        text.ok().filter(|text| !text.contains(','))
    };
    let dirs: Option<Vec<_>> = given.data_dirs.iter().map(whole).collect();
    found.extend(dirs.map(|dirs| ("log.dirs", dirs.join(","))));
    let usable = linux::usable_memory() >> 20;
    let asked = given.memory as u64 >> 20;
    if !given.is_set("memory") {
        found.push(("memory", format!("{}MiB", usable / 4)));
    } else if asked > usable {
        return Err(ServeError::TooMuchMemory { asked, usable });
    }
    Ok((config.settings(&found)?, placement))
}

/// The descriptors that are left for logs and connections.
fn open_files(shards: usize, dirs: usize) -> Result<usize, ServeError> {
    const FOR_EACH_THREAD: usize = 8;
    const FOR_THE_PROCESS: usize = 16 + http::MOST_CONNECTIONS;
    const FOR_EACH_STORE_AT_LEAST: usize = 32;
    let limit = linux::raise_open_files_limit() as usize;
    let taken = FOR_THE_PROCESS + FOR_EACH_THREAD * (shards + 1);
    match taken + FOR_EACH_STORE_AT_LEAST * shards * dirs {
        least if limit < least => Err(ServeError::TooFewFiles { limit, least }),
        _ => Ok(limit - taken),
    }
}

fn data_dirs(settings: &Settings) -> String {
    Vec::from_iter(settings.data_dirs.iter().map(|dir| format!("{dir:?}"))).join(" and ")
}

fn announce(settings: &Settings, placement: &Placement) {
    let version = env!("CARGO_PKG_VERSION");
    info!("Skidway {version}, node {}", settings.node_id);
    if !settings.ignored().is_empty() {
        let names = settings.ignored().join(", ");
        warn!("ignoring Kafka settings that have no meaning here: {names}");
    }
    info!("data in {}", data_dirs(settings));
    if settings.roles.broker {
        info!("{placement}");
        info!("{} MiB for buffers and cache", settings.memory >> 20);
    } else {
        info!("no shards, controller on CPUs {}", placement.controller);
    }
}

fn stop_on_signal(mut signals: Signals, node: Node) -> io::Result<()> {
    let wait = move || {
        let mut signals = signals.forever();
        signals.next();
        info!("stopping; a second signal ends the process at once");
        node.shut_down();
        if let Some(signal) = signals.next() {
            process::exit(128 + signal);
        }
    };
    let thread = thread::Builder::new().name("signals".into());
    thread.spawn(wait).map(drop)
}

/// Logs the node's progress until it stops.
fn follow(events: &mpsc::Receiver<Event>) -> Result<(), NodeError> {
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
