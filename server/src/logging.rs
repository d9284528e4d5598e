//! The node's own log: one line an event, on standard error.
//!
//! Clients choose many of the names in it. Escaping happens here, so that no call site can let one
//! start a line of its own or reach a terminal as a command.
//!
//! Only the thread of [`start_writer`] waits for standard error. So call [`flush`] before an exit.

mod control;
mod levels;
mod queue;
mod recent;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, io, panic, process, thread};

use serde_json::Value;
use skidway_broker::{AUDIT_TARGET, NodeLog};
use skidway_report::events::EventReport;
use skidway_settings::LogFormat;
use skidway_text::PrintableJson;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use self::control::LogControl;
use self::levels::Levels;
use self::queue::{Lane, LineQueue};

/// How long the end of the process waits for whoever reads the log.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Of the message or of one field of an event that is remembered.
const MAX_REMEMBERED_BYTES: usize = 4096;

/// One request can make 10,000 changes.
static QUEUE: LineQueue = LineQueue::new(1 << 20, 16 << 20);
/// Set by [`start`].
static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// From now on events are queued.
pub(crate) fn start(format: LogFormat) -> Arc<dyn NodeLog> {
    FORMAT.get_or_init(|| format);
    skidway_linux::flush_log_with(flush);
    let stated = env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let levels = Levels::new(stated.and_then(|text| text.parse().ok()));
    if !levels.has_audit_trail {
        let warning = LogEntry::now(Level::WARN, "RUST_LOG switches the audit trail off".into());
        QUEUE.push(Lane::Audit, warning.line(format).into());
    }
    let (control, filter) = LogControl::new(levels);
    let lines = LineLayer { format, queue: &QUEUE, control: Arc::clone(&control) };
    tracing_subscriber::registry().with(filter).with(lines).init();
    // The usual hook would wait for standard error, with the node's other threads still running.
    panic::set_hook(Box::new(move |panic| {
        let (thread, backtrace) = (thread::current(), Backtrace::capture());
        let mut report = format!("thread '{}' {panic}", thread.name().unwrap_or_default());
        if backtrace.status() == BacktraceStatus::Captured {
            let _ = write!(report, "\n{backtrace}");
        }
        last_line(report);
        process::abort();
    }));
    control
}

/// Starts the thread that writes the log, on the CPUs of the calling thread, unless it runs already.
pub(crate) fn start_writer() -> io::Result<()> {
    static IS_RUNNING: Mutex<bool> = Mutex::new(false);
    let mut is_running = IS_RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(&format) = FORMAT.get().filter(|_| !*is_running) {
        let gap = move |lines: u64| {
            let message = "log lines were dropped here: standard error was not read";
            let mut entry = LogEntry::now(Level::WARN, message.into());
            entry.fields.push(("lines", lines.into()));
            entry.line(format)
        };
        let thread = thread::Builder::new().name("log".into());
        thread.spawn(move || QUEUE.write_to(io::stderr(), gap))?;
        *is_running = true;
    }
    Ok(())
}

/// Waits until the log is written, or for [`FLUSH_TIMEOUT`] if it is not being read.
pub(crate) fn flush() {
    if start_writer().is_ok() {
        QUEUE.flush(FLUSH_TIMEOUT);
    } else {
        QUEUE.write_queued(io::stderr());
    }
}

/// Logs why the process ends, regardless of `RUST_LOG`, and flushes.
pub(crate) fn last_line(error: String) {
    match FORMAT.get() {
        // `eprintln!` would panic if the reader has gone.
        None => _ = io::Write::write_all(&mut io::stderr(), format!("error: {error}\n").as_bytes()),
        Some(LogFormat::Text) => QUEUE.push(Lane::Ordinary, format!("error: {error}\n").into()),
        Some(&format) => {
            QUEUE.push(Lane::Ordinary, LogEntry::now(Level::ERROR, error).line(format).into())
        }
    }
    flush();
}

/// Queues one line for each event, and remembers those from `INFO` on.
struct LineLayer {
    format: LogFormat,
    queue: &'static LineQueue,
    control: Arc<LogControl>,
}

impl<S: Subscriber> Layer<S> for LineLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let metadata = event.metadata();
        let is_audit = metadata.target() == AUDIT_TARGET;
        let mut entry = LogEntry::now(*metadata.level(), String::new());
        event.record(&mut entry);
        if self.control.is_written(metadata) {
            let lane = if is_audit { Lane::Audit } else { Lane::Ordinary };
            self.queue.push(lane, entry.line(self.format).into());
        }
        if *metadata.level() <= Level::INFO {
            // An audit event's message is its action. Any other's name is its place in the code.
            let outcome = entry.fields.iter().find(|it| it.0 == "outcome");
            let kind = match outcome.filter(|_| is_audit) {
                Some((_, outcome)) => format!("{} {outcome}", entry.message),
                None => metadata.name().into(),
            };
            self.control.remember(kind, entry.into_report(is_audit));
        }
    }
}

struct LogEntry {
    time: String,
    level: &'static str,
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl LogEntry {
    fn now(level: Level, message: String) -> Self {
        let mut time = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut time));
        Self { time, level: level.as_str(), message, fields: Vec::new() }
    }

    fn into_report(self, is_audit: bool) -> EventReport {
        let text = |value: Value| {
            let mut text = if let Value::String(text) = value { text } else { value.to_string() };
            if text.len() > MAX_REMEMBERED_BYTES {
                text.replace_range(text.floor_char_boundary(MAX_REMEMBERED_BYTES).., "...");
            }
            text.shrink_to_fit();
            text
        };
        let fields = self.fields.into_iter().map(|(name, value)| (name.into(), text(value)));
        EventReport {
            time: UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64),
            level: self.level.into(),
            is_audit,
            message: text(self.message.into()),
            fields: fields.collect(),
        }
    }

    fn line(&self, format: LogFormat) -> String {
        match format {
            LogFormat::Text => self.text() + "\n",
            LogFormat::Json => self.json() + "\n",
        }
    }

    fn text(&self) -> String {
        let mut line = format!("{} {:>5} {}", self.time, self.level, self.message);
        for (name, value) in &self.fields {
            // Without quotes, a value could look like further fields.
            let is_word = |text: &&str| !text.is_empty() && !text.contains([' ', '=', '"']);
            let _ = match value.as_str().filter(is_word) {
                Some(word) => write!(line, " {name}={word}"),
                None => write!(line, " {name}={value}"),
            };
        }
        PrintableJson(&line).to_string()
    }

    fn json(&self) -> String {
        let (time, level, message) = (&self.time, self.level, Value::from(&*self.message));
        let mut line = format!(r#"{{"time":"{time}","level":"{level}","message":{message}"#);
        for (name, value) in &self.fields {
            let _ = write!(line, ",{}:{value}", Value::from(*name));
        }
        PrintableJson(&(line + "}")).to_string()
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(message)) => self.message = message,
            (name, value) => self.fields.push((name, value)),
        }
    }
}

impl Visit for LogEntry {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        // A string that was logged with `?` would otherwise be quoted twice.
        let unquoted = serde_json::from_str::<String>(&text).ok();
        self.add(field, unquoted.filter(|_| field.name() != "message").unwrap_or(text));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skidway_text::needs_escape;

    use super::*;

    /// What is logged of an event that has `name` in its message and in a field.
    fn logged(format: LogFormat, name: &str) -> String {
        let queue = Box::leak(Box::new(LineQueue::new(usize::MAX, 0)));
        let (control, _) = LogControl::new(Levels::new(None));
        let (lines, mut written) = (LineLayer { format, queue, control }, Vec::new());
        tracing::subscriber::with_default(tracing_subscriber::registry().with(lines), || {
            tracing::warn!(group = name, count = 3, "joined {name}");
        });
        queue.write_queued(&mut written);
        String::from_utf8(written).unwrap()
    }

    #[test]
    fn a_name_forges_neither_a_line_nor_a_field() {
        let line = logged(LogFormat::Text, "a\n\x1b[2J b=1");
        let expected = r#"  WARN joined a\n\u001b[2J b=1 group="a\n\u001b[2J b=1" count=3"#;
        assert!(line.trim_end().ends_with(expected), "{line}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_name_stays_text_on_one_line(name in "(?s)(.|[\\x00-\\x9f\u{2028}\u{202e}\"\\\\]){0,20}") {
            let (text, json) = (logged(LogFormat::Text, &name), logged(LogFormat::Json, &name));
            for line in [&text, &json] {
                prop_assert!(!line.strip_suffix('\n').unwrap().contains(needs_escape));
            }
            let json: Value = serde_json::from_str(&json).unwrap();
            prop_assert_eq!(&json["message"], &format!("joined {name}"));
            prop_assert_eq!(&json["group"], &name);
            prop_assert!(json["count"] == 3 && json["level"] == "WARN");
        }
    }
}
