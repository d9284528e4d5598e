//! Standard output and standard error, as a person or a script wants them.

use std::env;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use skidway_text::{Printable, PrintableJson};

use crate::failure::{Failure, FailureKind, Result};
use crate::table::Table;

pub(crate) struct Output {
    pub(crate) is_json: bool,
    pub(crate) is_terminal: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub(crate) fn new(is_json: bool) -> Self {
        let stdout = BufWriter::with_capacity(64 << 10, io::stdout());
        Self { is_json, is_terminal: io::stdout().is_terminal(), stdout }
    }

    /// Writes `bytes` as they are, terminal or not.
    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result {
        self.stdout.write_all(bytes).map_err(write_failure)
    }

    /// Writes a user's bytes: as they are to a program, and escaped to a person.
    pub(crate) fn data(&mut self, bytes: &[u8]) -> Result {
        if self.is_terminal { self.printable(bytes) } else { self.bytes(bytes) }
    }

    pub(crate) fn printable(&mut self, bytes: &[u8]) -> Result {
        write!(self.stdout, "{}", Printable(bytes)).map_err(write_failure)
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Result {
        self.printable(text.to_string().as_bytes())?;
        self.bytes(b"\n")
    }

    pub(crate) fn table(&mut self, table: &Table) -> Result {
        let plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_none_or(|term| term == "dumb");
        self.bytes(table.render(self.is_terminal && !plain).as_bytes())
    }

    /// Writes a blank line and `table`, unless that has only its heading.
    pub(crate) fn section(&mut self, table: &Table) -> Result {
        if table.is_empty() { Ok(()) } else { self.line("").and_then(|()| self.table(table)) }
    }

    /// Writes `table`, or prints `tip` if that has only its heading.
    pub(crate) fn table_or_tip(&mut self, table: &Table, tip: &str) -> Result {
        if table.is_empty() {
            print_tip(tip);
            return Ok(());
        }
        self.table(table)
    }

    /// Writes a document: indented for a person, and on one line for a program.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result {
        if self.is_terminal {
            self.json_text(serde_json::to_string_pretty(value))
        } else {
            self.json_line(value)
        }
    }

    pub(crate) fn json_line(&mut self, value: &impl Serialize) -> Result {
        self.json_text(serde_json::to_string(value))
    }

    fn json_text(&mut self, text: serde_json::Result<String>) -> Result {
        let text = text.expect("every key is a string");
        text.lines()
            .try_for_each(|line| writeln!(self.stdout, "{}", PrintableJson(line)))
            .map_err(write_failure)
    }

    /// Reports what was done: with `sentence`, or to a script with `value`.
    pub(crate) fn done(&mut self, sentence: impl Display, value: &impl Serialize) -> Result {
        if self.is_json { self.json(value) } else { self.line(sentence) }
    }

    pub(crate) fn flush(&mut self) -> Result {
        self.stdout.flush().map_err(write_failure)
    }
}

fn write_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(FailureKind::ClosedPipe, error),
        _ => Failure::failed(format!("cannot write the output: {error}")),
    }
}

/// Prints a line on standard error.
pub(crate) fn print_notice(text: impl Display) {
    let line = format!("{}\n", Printable(text.to_string().as_bytes()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints a line on standard error, but only if that is a terminal.
pub(crate) fn print_tip(text: impl Display) {
    if io::stderr().is_terminal() {
        print_notice(text);
    }
}

/// From now on, prints the client's warnings, such as that it is waiting for a broker that is down.
pub(crate) fn show_warnings() {
    let lines = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    let lines = lines.without_time().with_target(false).log_internal_errors(false);
    lines.with_writer(io::stderr).init();
}

/// Asks before something is deleted. Without a terminal it does not ask, and goes ahead.
pub(crate) fn confirm(question: impl Display) -> Result {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Ok(());
    }
    ask_yes_or_no(question)
}

/// Asks before a step that a script too must confirm, with `--yes`.
pub(crate) fn require_consent(is_given: bool, question: impl Display) -> Result {
    if is_given {
        return Ok(());
    }
    ask_yes_or_no(question).map_err(|failure| failure.hint("in a script, give --yes"))
}

/// Asks even without a terminal. The end of the input means no.
pub(crate) fn ask_yes_or_no(question: impl Display) -> Result {
    let question = question.to_string();
    let _ = write!(io::stderr(), "{} [y/N] ", Printable(question.as_bytes()));
    let mut answer = String::new();
    let _ = io::stdin().read_line(&mut answer);
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    if !answer.ends_with('\n') {
        print_notice("");
    }
    Err(Failure::failed("not confirmed, so nothing was changed"))
}

/// Shows work on `total` bytes, if standard error is a terminal, and clears it when dropped.
pub(crate) fn progress(total: Option<u64>) -> ProgressBar {
    let template = match total {
        Some(_) => "{msg} [{wide_bar}] {bytes} of {total_bytes}, {eta} left",
        None => "{spinner} {msg}, {bytes} at {bytes_per_sec}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
