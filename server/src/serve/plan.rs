//! A node's settings, completed with the defaults that depend on this machine.

use std::env;
use std::path::{self, PathBuf};
use std::str::FromStr;

use skidway_linux::{CpuList, Placement};
use skidway_settings::Settings;

use super::ephemeral::Ephemeral;
use super::error::ServeError;
use crate::config::{Config, ServeArguments};

/// An ephemeral node shares its machine, and its files may be in memory.
const EPHEMERAL_SHARDS: usize = 2;
const EPHEMERAL_MEMORY_MIB: u64 = 512;
const EPHEMERAL_DEFAULTS: [(&str, &str); 2] =
    [("group.initial.rebalance.delay.ms", "0"), ("journal.bytes", "8388608")];

pub(super) struct StartupPlan {
    pub(super) settings: Settings,
    pub(super) placement: Placement,
    /// The settings and variables for Kafka that mean nothing here.
    pub(super) ignored: Vec<String>,
    /// With `--ephemeral`, one for each data directory.
    pub(super) ephemeral: Vec<Ephemeral>,
    /// Whether to use any free HTTP port if the default one is taken, for example by another
    /// ephemeral node.
    pub(super) takes_any_http_port: bool,
}

impl StartupPlan {
    pub(super) fn new(arguments: &ServeArguments) -> Result<Self, ServeError> {
        let mut config = Config::gather(arguments, env::vars_os())?;
        if arguments.ephemeral {
            let parent = ("log.dirs", env::temp_dir().to_string_lossy().into_owned());
            let defaults = EPHEMERAL_DEFAULTS.map(|(key, value)| (key, value.to_owned()));
            config.add_defaults("--ephemeral", defaults.into_iter().chain([parent]));
        }
        let given = config.settings(&[])?;
        let placement = place(&given, arguments.ephemeral)?;
        let mut found = vec![("shards", placement.shards.len().to_string())];
        found.extend(memory(&given, arguments.ephemeral)?.map(|it| ("memory", it)));

        let (mut dirs, mut ephemeral) = (given.data_dirs.clone(), Vec::new());
        if arguments.ephemeral && !arguments.check {
            let created = dirs.iter().map(|dir| Ephemeral::create_in(dir));
            ephemeral = created.collect::<Result<_, _>>()?;
            dirs = ephemeral.iter().map(Ephemeral::data_dir).collect();
        }
        // The paths are made absolute, since DescribeLogDirs shows them to clients that do not know
        // our working directory.
        let text = |dir: &PathBuf| {
            let whole =
                path::absolute(dir).ok().and_then(|it| it.into_os_string().into_string().ok());
            let whole = whole.filter(|text| !text.contains(','));
            whole.unwrap_or(dir.to_string_lossy().into())
        };
        found.push(("log.dirs", Vec::from_iter(dirs.iter().map(text)).join(",")));
        let settings = config.settings(&found)?;
        Ok(Self {
            ignored: [settings.ignored(), &config.unknown_variables].concat(),
            takes_any_http_port: arguments.ephemeral && !given.is_set("http"),
            settings,
            placement,
            ephemeral,
        })
    }
}

fn place(given: &Settings, is_ephemeral: bool) -> Result<Placement, ServeError> {
    let shards = given.is_set("shards").then_some(given.shards);
    let cpus = given.cpus.as_deref().map(CpuList::from_str).transpose()?;
    let mut placement = Placement::detect(cpus.as_ref(), shards)?;
    if is_ephemeral && shards.is_none() {
        placement.shards.truncate(EPHEMERAL_SHARDS);
    }
    Ok(placement)
}

/// The default memory budget, or `None` if one is set.
fn memory(given: &Settings, is_ephemeral: bool) -> Result<Option<String>, ServeError> {
    let (usable, asked) = (skidway_linux::usable_memory() >> 20, given.memory as u64 >> 20);
    if !given.is_set("memory") {
        let most = if is_ephemeral { EPHEMERAL_MEMORY_MIB } else { u64::MAX };
        return Ok(Some(format!("{}MiB", most.min(usable / 4))));
    }
    if asked > usable {
        return Err(ServeError::TooMuchMemory { asked, usable });
    }
    Ok(None)
}
