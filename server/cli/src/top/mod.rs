//! `skidway top`: two `reading`s make a `sample`, whose `sections` fill a `page` of the `screen`.

mod page;
mod reading;
mod sample;
mod screen;
mod sections;

use std::env;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use futures::future::{Either, select};
use futures::{Stream, StreamExt, stream};
use skidway_client::Admin;

use self::page::{Page, View};
use self::reading::{MAX_ROWS, Reading};
use self::sample::Sample;
use self::screen::Screen;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, print_notice};
use crate::target::Target;
use crate::values;

pub(crate) const KEYS: &str = "\
Keys:
  1 to 6, Tab, Left, Right   Choose a view
  Up, Down, PgUp, PgDn       Scroll; also Home and End
  p, Space                   Pause, or go on
  q, Esc, Ctrl-C             Quit";

/// Every reading makes work for every broker.
const MIN_INTERVAL: Duration = Duration::from_millis(200);

/// The lines of a view that are not rows.
const MARGIN: usize = 5;

#[derive(Debug, Args)]
pub struct Arguments {
    /// What to show first
    #[arg(long, default_value = "all")]
    view: View,
    /// The time between two readings
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// Print one sample and stop, as it does with --json or without a terminal
    #[arg(long)]
    once: bool,
    /// The most shards, topics, clients and groups in that one sample
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(values::duration(text)?).filter(|&it| it >= MIN_INTERVAL).ok_or("expected at least 200ms")
}

impl Arguments {
    pub(crate) async fn run(self, target: &Target, out: &mut Output) -> Result {
        let (admin, patience) = (target.admin().await?, target.connect_timeout());
        let first = Reading::first(&admin, patience).await?;
        let at_first = Sample::new(None, &first);
        let samples = pin!(samples(&admin, first, self.interval, patience));
        let is_dumb = env::var_os("TERM").is_none_or(|term| term == "dumb");
        if self.once || out.is_json || !out.is_terminal || !io::stdin().is_terminal() || is_dumb {
            return self.print(samples, out).await;
        }
        Interrupt::catch()?.or(self.watch(at_first, samples)).await
    }

    async fn print(
        &self,
        mut samples: impl Stream<Item = Sample> + Unpin,
        out: &mut Output,
    ) -> Result {
        let mut sample = samples.next().await.unwrap_or_default();
        // A broker with many topics names the busy ones only once it has been asked before.
        let topics = &sample.topics.rows;
        if topics.len() >= MAX_ROWS && topics.iter().any(|it| it.traffic.bytes_in_rate.is_none()) {
            sample = samples.next().await.unwrap_or_default();
        }
        sample.truncate(self.limit as usize);
        if out.is_json {
            return out.json(&sample);
        }
        out.line(sections::summary(&sample))?;
        let sections = self.view.sections(&sample, false);
        for section in &sections {
            out.section(&section.table)?;
            if section.omitted > 0 {
                out.line(format!("(and at least {} more)", section.omitted))?;
            }
        }
        out.flush()?;
        for problem in sections.iter().flat_map(|it| &it.problems) {
            print_notice(format!("warning: {problem}"));
        }
        Ok(())
    }

    async fn watch(
        &self,
        mut sample: Sample,
        mut samples: impl Stream<Item = Sample> + Unpin,
    ) -> Result {
        let failed = |error| Failure::failed(format!("cannot use the terminal: {error}"));
        let (screen, mut events) = Screen::open().map_err(failed)?;
        let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let mut page = Page { view: self.view, scroll: 0, is_paused: false, has_colour };
        loop {
            screen.draw(|width, height| page.lines(&sample, width, height)).map_err(failed)?;
            match select(events.next(), samples.next()).await {
                Either::Left((Some(Event::Key(key)), _)) => {
                    let rows = screen.height().saturating_sub(MARGIN).max(1);
                    if press(&mut page, key, rows).is_break() {
                        return Ok(());
                    }
                }
                Either::Left((None, _)) => return Err(failed(io::ErrorKind::UnexpectedEof.into())),
                Either::Right((Some(next), _)) if !page.is_paused => sample = next,
                _ => {}
            }
        }
    }
}

/// A sample every `interval`, for ever.
fn samples(
    admin: &Admin,
    first: Reading,
    interval: Duration,
    patience: Duration,
) -> impl Stream<Item = Sample> {
    stream::unfold(first, move |earlier| async move {
        // Brokers that are slow to answer get a rest too.
        let wait = interval.saturating_sub(earlier.taken_at.elapsed()).max(interval / 2);
        tokio::time::sleep(wait).await;
        let reading = earlier.next(admin, patience).await;
        Some((Sample::new(Some(&earlier), &reading), reading))
    })
}

/// Does what `key` says, on a screen that shows `rows` of a table.
fn press(page: &mut Page, key: KeyEvent, rows: usize) -> ControlFlow<()> {
    let (views, current) = (View::ORDER, page.view as usize);
    let mut choose = |index: usize| (page.view, page.scroll) = (views[index % views.len()], 0);
    match key.code {
        KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
            return ControlFlow::Break(());
        }
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => return ControlFlow::Break(()),
        KeyCode::Char(digit @ '1'..='6') => choose(usize::from(digit as u8 - b'1')),
        KeyCode::Tab | KeyCode::Right => choose(current + 1),
        KeyCode::BackTab | KeyCode::Left => choose(current + views.len() - 1),
        KeyCode::Char('p' | ' ') => page.is_paused = !page.is_paused,
        KeyCode::Down | KeyCode::Char('j') => page.scroll += 1,
        KeyCode::Up | KeyCode::Char('k') => page.scroll = page.scroll.saturating_sub(1),
        KeyCode::PageDown => page.scroll += rows,
        KeyCode::PageUp => page.scroll = page.scroll.saturating_sub(rows),
        KeyCode::Home => page.scroll = 0,
        // Drawing brings it back to the last rows.
        KeyCode::End => page.scroll = usize::MAX,
        _ => {}
    }
    ControlFlow::Continue(())
}
