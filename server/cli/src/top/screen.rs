//! The terminal, while `top` has it.

use std::io::{self, Write};
use std::{panic, thread};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event};
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use futures::channel::mpsc::{self, UnboundedReceiver};

/// What a terminal that does not tell its size is taken to have.
const USUAL_SIZE: (u16, u16) = (80, 24);

/// Dropping it gives the terminal back as it was.
pub(super) struct Screen(());

impl Screen {
    /// Also gives the keys and the changes of size. Those end if the terminal does.
    pub(super) fn open() -> io::Result<(Self, UnboundedReceiver<Event>)> {
        terminal::enable_raw_mode()?;
        let screen = Self(());
        // A panic ends the process without dropping anything.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        // A terminal may draw some characters wider than we expect.
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, Hide)?;
        let (sender, events) = mpsc::unbounded();
        thread::Builder::new().spawn(move || {
            while event::read().is_ok_and(|event| sender.unbounded_send(event).is_ok()) {}
        })?;
        Ok((screen, events))
    }

    /// Shows what `lines` gives for the width and the height.
    pub(super) fn draw(&self, lines: impl FnOnce(usize, usize) -> Vec<String>) -> io::Result<()> {
        let (width, height) = size();
        let mut frame = Vec::new();
        for (row, line) in (0..height).zip(lines(width.into(), height.into())) {
            queue!(frame, MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            frame.extend(line.as_bytes());
        }
        // In one write, so that it does not flicker.
        let mut stdout = io::stdout().lock();
        stdout.write_all(&frame)?;
        stdout.flush()
    }

    pub(super) fn height(&self) -> usize {
        size().1.into()
    }
}

fn size() -> (u16, u16) {
    let size = terminal::window_size().map(|it| (it.columns, it.rows)).ok();
    size.filter(|&(width, height)| width > 0 && height > 0).unwrap_or(USUAL_SIZE)
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// It fails only if the terminal is gone.
fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        // After a change of size, tmux would carry some of this screen over to the other.
        let clear = Clear(ClearType::All);
        let _ = execute!(io::stdout(), clear, Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
