//! Short numbers, for tables of traffic.

use std::time::Duration;

use crate::table::Cell;

/// As in "0.4", "950" and "12.3k".
pub(crate) fn amount(number: f64) -> Cell {
    Cell::number(scaled(number, 1000.0, ["", "k", "M", "G", "T"]))
}

/// As in "512B" and "1.5MiB".
pub(crate) fn bytes(number: f64) -> Cell {
    Cell::number(scaled(number.round(), 1024.0, ["B", "KiB", "MiB", "GiB", "TiB"]))
}

pub(crate) fn percent(number: f64) -> Cell {
    Cell::number(format!("{number:.0}%"))
}

/// As in "250ms", "1.5s" and "2.0h".
pub(crate) fn time(time: Duration) -> Cell {
    Cell::number(match time.as_secs_f64() {
        0.0 => "0".into(),
        ..1.0 => format!("{}ms", time.as_millis()),
        seconds => scaled(seconds, 60.0, ["s", "m", "h"]),
    })
}

fn scaled<const N: usize>(mut number: f64, step: f64, units: [&str; N]) -> String {
    let mut unit = 0;
    while number.abs().round() >= step && unit + 1 < N {
        (number, unit) = (number / step, unit + 1);
    }
    let is_whole = unit == 0 && (number.fract() == 0.0 || number.abs() >= 10.0);
    let decimals = usize::from(!is_whole && number.abs() < 99.95);
    format!("{number:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_at_most_three_digits_and_a_unit() {
        let numbers = [0.0, 0.44, 7.0, 12.4, 999.4, 999.6, 12_345.0, 99_990.0, -2.5e6];
        let shown = numbers.map(|it| scaled(it, 1000.0, ["", "k", "M"]));
        assert_eq!(shown, ["0", "0.4", "7", "12", "999", "1.0k", "12.3k", "100k", "-2.5M"]);
    }
}
