//! Latency and bus bandwidth against size, for `bench`.

use maud::{Markup, html};

use super::parts::{fit, folded, room, table, text};
use super::plot::{self, Line, Scale};
use crate::model::{CaseResult, Measurement, RuntimeKind, byte_size, counted};
use crate::report::{Tally, bench};

const MOST_SWEEPS: usize = 200;
const MOST_POINTS: usize = 64;
const PLACEMENTS: [(&str, &str); 2] = [("out of place", "#0969da"), ("in place", "#d4600a")];

/// Evenly spread measurements of a sweep of any length, with the first and the last.
#[derive(Default)]
struct Series {
    points: Vec<Measurement>,
    seen: u64,
    /// Every 2^thinned-th measurement is kept.
    thinned: u32,
    /// The last point is kept only because it is the last, so the next one replaces it.
    last_is_spare: bool,
}

impl Series {
    fn add(&mut self, measurement: &Measurement) {
        if self.last_is_spare {
            self.points.pop();
        }
        if self.points.len() == MOST_POINTS {
            self.points = self.points.drain(..).step_by(2).collect();
            self.thinned += 1;
        }
        self.points.push(measurement.clone());
        self.last_is_spare = !self.seen.is_multiple_of(1 << self.thinned);
        self.seen += 1;
    }
}

/// The rows that differ only in size and placement.
struct Sweep {
    title: String,
    by_placement: [Series; 2],
}

#[derive(Default)]
pub struct Charts {
    sweeps: Vec<Sweep>,
    /// How many sweeps have begun, including those that were not kept.
    begun: u64,
    /// A sweep's rows come one after another, so a different title begins a new sweep.
    latest: String,
}

impl Charts {
    pub fn add(&mut self, result: &CaseResult) {
        let call = result.case.program().and_then(|program| program.calls().next());
        let (Some(call), Some(measurement)) = (call, &result.measurement) else { return };
        let mut title = format!("{} {}", call.collective, call.datatype);
        if call.collective.reduces() {
            title += &format!(" {}", call.op);
        }
        if call.collective.has_root() {
            title += &format!(", root {}", call.root);
        }
        title += &format!(" on {}", result.case.layout);
        if title != self.latest {
            self.begun += 1;
            self.latest.clone_from(&title);
            if self.sweeps.len() < MOST_SWEEPS {
                self.sweeps.push(Sweep { title, by_placement: Default::default() });
            }
        }
        if let Some(sweep) = self.sweeps.get_mut(self.begun as usize - 1) {
            sweep.by_placement[usize::from(call.is_in_place() && call.collective.has_placement())]
                .add(measurement);
        }
    }

    pub fn section(&self, tally: &Tally) -> Markup {
        let (sweeps, more) = fit(room::CHARTS, self.begun, self.sweeps.iter().map(Sweep::draw));
        let is_on_a_cpu = tally.info.target.runtime == RuntimeKind::Host;
        html! {
            @if !self.sweeps.is_empty() {
                h2 { "Speed" }
                @if is_on_a_cpu { p { b { "Note: " (bench::ON_A_CPU) "." } } }
                (sweeps) (more)
            }
        }
    }
}

impl Sweep {
    fn series(&self) -> impl Iterator<Item = (&Series, (&'static str, &'static str))> {
        self.by_placement.iter().zip(PLACEMENTS).filter(|(series, _)| series.seen > 0)
    }

    fn lines(&self, is_dotted: bool, value: fn(&Measurement) -> f64) -> Vec<Line> {
        let line = |(series, (name, color)): (&Series, _)| {
            let points = series.points.iter().map(|point| (point.bytes, value(point))).collect();
            Line { name, color, is_dotted, points }
        };
        self.series().map(line).collect()
    }

    fn draw(&self) -> Markup {
        let mut latency = self.lines(false, |point| point.median_us);
        latency.extend(self.lines(true, |point| point.p99_us));
        let bandwidth = self.lines(false, |point| point.bus_gb_s);
        html! {
            h3 { (text(&self.title)) }
            (plot::draw("Median latency, µs (dotted: p99)", Scale::Logarithmic, &latency)) " "
            (plot::draw("Bus bandwidth, GB/s", Scale::Linear, &bandwidth))
            (self.figures())
        }
    }

    fn figures(&self) -> Markup {
        let mut points = Vec::new();
        for (series, (name, _)) in self.series() {
            points.extend(series.points.iter().map(|point| (name, point)));
        }
        points.sort_by_key(|(_, point)| point.bytes);
        let figures = |it: &Measurement| [it.median_us, it.p99_us, it.algorithm_gb_s, it.bus_gb_s];
        let rows = html! {
            @for (placement, point) in &points {
                tr align="right" {
                    td { (byte_size(point.bytes)) }
                    td { (placement) }
                    @for figure in figures(point) { td { (format!("{figure:.2}")) } }
                    td align="right" { (point.slowest_rank) }
                }
            }
        };
        let headings = [
            "size",
            "placement",
            "median µs",
            "p99 µs",
            "algbw GB/s",
            "busbw GB/s",
            "slowest rank",
        ];
        let measured = self.series().map(|(series, _)| series.seen).sum();
        let mut summary = counted(measured, "measurement");
        if measured > points.len() as u64 {
            summary += &format!(", thinned to {} here and in the charts", points.len());
        }
        folded(summary, table(headings, rows))
    }
}
