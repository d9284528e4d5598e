//! Columns for people, which `grep` and `awk` can read too.

use std::ops::Range;

use indicatif::HumanBytes;
use skidway_text::Printable;
use unicode_width::UnicodeWidthChar;

use crate::phrases;

pub(crate) const BOLD: &str = "\x1b[1m";
pub(crate) const RED: &str = "\x1b[31m";
pub(crate) const PLAIN: &str = "\x1b[0m";

pub(crate) struct Table {
    /// The first is the heading, unless it is a table of facts.
    rows: Vec<Vec<Cell>>,
}

pub(crate) struct Cell {
    text: String,
    is_number: bool,
    style: Option<&'static str>,
}

/// Adds a row of anything that makes a [`Cell`].
macro_rules! row {
    ($table:expr, $($cell:expr),+ $(,)?) => {
        $table.push(vec![$($crate::table::Cell::from($cell)),+])
    };
}
pub(crate) use row;

impl Table {
    pub(crate) fn new(headings: &[&str]) -> Self {
        let headings = headings.iter().map(|&heading| Cell::from(heading).styled(BOLD));
        Self { rows: vec![headings.collect()] }
    }

    /// A name and its value on each row.
    pub(crate) fn of_facts(facts: impl IntoIterator<Item = (&'static str, Cell)>) -> Self {
        let row = |(name, mut value): (&str, Cell)| {
            value.is_number = false;
            vec![Cell::from(name).styled(BOLD), value]
        };
        Self { rows: facts.into_iter().map(row).collect() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    pub(crate) fn push(&mut self, row: Vec<Cell>) {
        self.rows.push(row);
    }

    /// How many rows it has under its heading.
    pub(crate) fn len(&self) -> usize {
        self.rows.len() - 1
    }

    /// Drops the other rows under its heading.
    pub(crate) fn keep_rows(&mut self, rows: Range<usize>) {
        self.rows.truncate(rows.end + 1);
        self.rows.drain(1..rows.start + 1);
    }

    /// Shortens the longest texts, but not below their headings, until its lines fit `width`.
    pub(crate) fn fit(&mut self, width: usize) {
        let column = |index: usize| self.rows.iter().map(move |row| &row[index]);
        let indexes = 0..self.rows[0].len();
        let widest = |index| column(index).map(Cell::width).max().unwrap_or(0);
        let mut widths = Vec::from_iter(indexes.clone().map(widest));
        let texts = Vec::from_iter(indexes.filter(|&it| !column(it).any(|cell| cell.is_number)));
        let total = widths.iter().sum::<usize>() + 2 * (widths.len() - 1);
        for _ in width..total {
            let spare = |index: usize| widths[index] - self.rows[0][index].width();
            let longest = texts.iter().copied().max_by_key(|&index| spare(index));
            let Some(index) = longest.filter(|&index| spare(index) > 0) else { break };
            widths[index] -= 1;
        }
        for (cell, &width) in self.rows.iter_mut().flat_map(|row| row.iter_mut().zip(&widths)) {
            if cell.width() > width {
                let mut used = 0;
                let fits = |&c: &char| {
                    used += columns(c);
                    used < width
                };
                cell.text = cell.text.chars().take_while(fits).chain(['…']).collect();
            }
        }
    }

    pub(crate) fn render(&self, styled: bool) -> String {
        let column = |index: usize| self.rows.iter().map(move |row| &row[index]);
        let columns = Vec::from_iter((0..self.rows[0].len()).map(|index| {
            let width = column(index).map(Cell::width).max().unwrap_or(0);
            (width, column(index).any(|cell| cell.is_number))
        }));
        let mut page = String::new();
        for row in &self.rows {
            for (cell, &(width, is_right_aligned)) in row.iter().zip(&columns) {
                let padding = " ".repeat(width - cell.width());
                let text = match cell.style.filter(|_| styled) {
                    Some(style) => format!("{style}{}{PLAIN}", cell.text),
                    None => cell.text.clone(),
                };
                if is_right_aligned {
                    page.extend([&padding, &text, "  "])
                } else {
                    page.extend([&text, &padding, "  "])
                }
            }
            page.truncate(page.trim_end_matches(' ').len());
            page.push('\n');
        }
        page
    }
}

impl Cell {
    /// Shows it in red if `is_wrong`.
    pub(crate) fn red_if(self, is_wrong: bool) -> Self {
        if is_wrong { self.styled(RED) } else { self }
    }

    pub(crate) fn size(bytes: u64) -> Self {
        Self::number(HumanBytes(bytes).to_string())
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn number(text: String) -> Self {
        Self { is_number: true, ..text.into() }
    }

    fn styled(self, style: &'static str) -> Self {
        Self { style: Some(style), ..self }
    }

    fn width(&self) -> usize {
        self.text.chars().map(columns).sum()
    }
}

/// How many columns of a terminal a character takes.
pub(crate) fn columns(c: char) -> usize {
    c.width().unwrap_or(0)
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        let text = if text.is_empty() { "-" } else { text };
        Self { text: Printable(text.as_bytes()).to_string(), is_number: false, style: None }
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// Brokers.
impl From<&Vec<i32>> for Cell {
    fn from(ids: &Vec<i32>) -> Self {
        phrases::list(ids).into()
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| "".into(), T::into)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Cell {
            fn from(number: $type) -> Self {
                Self::number(number.to_string())
            }
        }
    )*};
}
numbers!(i32, i64, u64, usize);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_line_up_on_the_right_and_text_stays_on_its_line() {
        let mut table = Table::new(&["GROUP", "LAG", "STATE"]);
        row!(table, "a\nb", 12_345, "Stable");
        row!(table, "billing", None::<i64>, "");
        let expected = "GROUP      LAG  STATE\n\
                        a\\nb     12345  Stable\n\
                        billing      -  -\n";
        assert_eq!(table.render(false), expected);
    }
}
