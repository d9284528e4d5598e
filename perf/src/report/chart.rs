//! A line for each broker, drawn as SVG.

use std::collections::BTreeMap;

use anyhow::Result;
use hdrhistogram::Histogram;
use plotters::coord::Shift;
use plotters::prelude::*;
use serde::Serialize;

use super::axis_range::{AxisRange, Scale};
use super::{Subject, range, round};
use crate::load::milliseconds_at;

const FONT: &str = "sans-serif";

/// What a chart runs along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Axis {
    /// Percentiles, with as much room for each nine.
    Percentile,
    /// Records a second.
    Load,
    /// Minutes since the start.
    Minute,
}

/// The milliseconds of a histogram at percentiles from 0 to 99.99.
pub(super) fn percentiles(histogram: &Histogram<u64>) -> impl Iterator<Item = (f64, f64)> {
    (0..=40).map(|tenths_of_nines| {
        let quantile = 1.0 - 0.1f64.powf(f64::from(tenths_of_nines) / 10.0);
        (100.0 * quantile, milliseconds_at(histogram, quantile))
    })
}

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    pub(super) case: String,
    pub(super) quantity: &'static str,
    pub(super) axis: Axis,
    lines: BTreeMap<Subject, Vec<(f64, f64)>>,
}

impl Chart {
    pub(super) fn new(case: &str, quantity: &'static str, axis: Axis) -> Self {
        Self { case: case.into(), quantity, axis, lines: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, subject: Subject, point: (f64, f64)) {
        let line = self.lines.entry(subject).or_default();
        line.insert(line.partition_point(|(x, _)| *x <= point.0), point);
    }

    /// A chart over time, as text.
    pub(super) fn timelines(&self) -> impl Iterator<Item = String> {
        let lines = self.lines.iter().filter(|_| self.axis == Axis::Minute);
        lines.map(|(subject, line)| {
            let values = Vec::from_iter(line.iter().map(|(_, y)| round(*y))).join(", ");
            format!("{}, {subject}, {} over time: {values}", self.case, self.quantity)
        })
    }

    pub(super) fn file_name(&self) -> String {
        let title = format!("{} {} by {:?}", self.case, self.quantity, self.axis).to_lowercase();
        let words = title.split(|letter: char| !letter.is_ascii_alphanumeric());
        Vec::from_iter(words.filter(|word| !word.is_empty())).join("-") + ".svg"
    }

    pub(super) fn to_svg(&self) -> Result<String> {
        let mut svg = String::new();
        self.draw(&SVGBackend::with_string(&mut svg, (760, 440)).into_drawing_area())?;
        Ok(svg)
    }

    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let (along, across, caption) = match self.axis {
            Axis::Percentile => (Scale::Nines, Scale::Logarithmic, "percentile"),
            Axis::Load => (Scale::Logarithmic, Scale::Logarithmic, "records a second"),
            Axis::Minute => (Scale::Linear, Scale::Linear, "minute"),
        };
        let points = || self.lines.values().flatten();
        let xs = AxisRange::new(along, range(points().map(|point| point.0)));
        let ys = AxisRange::new(across, range(points().map(|point| point.1)));
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.case, (FONT, 22))
            .margin(16)
            .margin_right(32)
            .x_label_area_size(48)
            .y_label_area_size(68)
            .build_cartesian_2d(xs, ys)?;
        chart
            .configure_mesh()
            .x_desc(caption)
            .y_desc(self.quantity)
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 16))
            .bold_line_style(BLACK.mix(0.1))
            .draw()?;
        for (subject, line) in &self.lines {
            // Blue and orange stay apart for colour-blind readers.
            let colour = match subject {
                Subject::Skidway => RGBColor(0, 114, 178),
                Subject::Baseline => RGBColor(120, 120, 120),
                _ => RGBColor(230, 120, 0),
            };
            let series = LineSeries::new(line.iter().copied(), colour.filled().stroke_width(2));
            let dot = if self.axis == Axis::Percentile { 0 } else { 3 };
            chart.draw_series(series.point_size(dot))?.label(subject.to_string()).legend(
                move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)),
            );
        }
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 16))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        Ok(area.present()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_of_one_zero_can_be_drawn() {
        for axis in [Axis::Percentile, Axis::Load, Axis::Minute] {
            let mut chart = Chart::new("a <b>", "p99, ms", axis);
            chart.add(Subject::Kafka, (0.0, 0.0));
            assert!(chart.to_svg().unwrap().contains("a &lt;b&gt;"));
            assert!(chart.file_name().starts_with("a-b-p99-ms-by-"));
        }
    }
}
