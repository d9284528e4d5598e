//! The range and the ticks of one axis of a chart.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

/// How values are spread along it.
#[derive(Clone, Copy)]
pub(super) enum Scale {
    Linear,
    Logarithmic,
    /// Percentiles, with as much room for each nine.
    Nines,
}

pub(super) struct AxisRange {
    scale: Scale,
    /// Round values, ascending. There are at least two.
    ticks: Vec<f64>,
}

impl AxisRange {
    /// A range with room for these values.
    pub(super) fn new(scale: Scale, (least, most): (f64, f64)) -> Self {
        let in_decade = |power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power));
        let mut round = Vec::from_iter((-3..12).flat_map(in_decade));
        let ticks = match scale {
            Scale::Nines => vec![0.0, 50.0, 90.0, 99.0, 99.9, 99.99],
            Scale::Logarithmic => {
                round.truncate(round.partition_point(|it| *it <= most).max(1) + 1);
                round.split_off(round.partition_point(|it| *it < least).saturating_sub(1))
            }
            Scale::Linear => {
                let step = round.into_iter().find(|step| step * 8.0 > most).unwrap_or(most);
                Vec::from_iter((0..=(most / step) as u32 + 1).map(|n| f64::from(n) * step))
            }
        };
        Self { scale, ticks }
    }

    fn position(&self, value: f64) -> f64 {
        match self.scale {
            Scale::Linear => value,
            Scale::Logarithmic => value.max(self.ticks[0]).log10(),
            Scale::Nines => -(1.0 - value / 100.0).log10(),
        }
    }
}

impl Ranged for AxisRange {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range();
        let [value, start, end] = [*value, start, end].map(|it| self.position(it));
        from + (f64::from(to - from) * (value - start) / (end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0]..self.ticks[self.ticks.len() - 1]
    }
}

impl ValueFormatter<f64> for AxisRange {
    fn format(value: &f64) -> String {
        ((value * 1e4).round() / 1e4).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        let labels = |scale, values| {
            Vec::from_iter(AxisRange::new(scale, values).ticks.iter().map(AxisRange::format))
                .join(" ")
        };
        assert_eq!(labels(Scale::Logarithmic, (0.3, 12.0)), "0.2 0.5 1 2 5 10 20");
        assert_eq!(labels(Scale::Logarithmic, (1.0, 1.0)), "0.5 1 2");
        assert_eq!(labels(Scale::Linear, (1.0, 20.0)), "0 5 10 15 20 25");
    }

    #[test]
    fn each_nine_has_as_much_room() {
        let range = AxisRange::new(Scale::Nines, (0.0, 99.99));
        let pixels = [0.0, 90.0, 99.0, 99.9, 99.99].map(|it| range.map(&it, (0, 400)));
        assert_eq!(pixels, [0, 100, 200, 300, 400]);
    }
}
