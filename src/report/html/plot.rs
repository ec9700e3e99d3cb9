//! A line chart against size, as SVG that needs no style sheet.

use maud::{Markup, Render, html};

use crate::model::byte_size;

const WIDTH: f64 = 540.0;
const HEIGHT: f64 = 260.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 32.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const MOST_SIZE_LABELS: u32 = 7;
/// Where a logarithmic axis puts a value of 0.
const SMALLEST: f64 = 0.01;

pub struct Line {
    pub name: &'static str,
    pub color: &'static str,
    pub is_dotted: bool,
    /// A size in bytes, and the value there.
    pub points: Vec<(u64, f64)>,
}

#[derive(Clone, Copy)]
pub enum Scale {
    Linear,
    Logarithmic,
}

impl Scale {
    fn position(self, value: f64) -> f64 {
        match self {
            Self::Linear => value,
            Self::Logarithmic => value.max(SMALLEST).log10(),
        }
    }

    /// At least two round values in ascending order, which span all of `values`.
    fn ticks(self, values: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
        let positions = values.map(|value| self.position(value));
        let high = positions.clone().reduce(f64::max).unwrap_or(1.0);
        match self {
            Self::Logarithmic => {
                let low = positions.fold(high, f64::min).floor() as i32;
                (low..=(high.ceil() as i32).max(low + 1)).map(|power| 10f64.powi(power)).collect()
            }
            Self::Linear => {
                let high = high.max(0.001);
                let unit = 10f64.powf((high / 5.0).log10().floor());
                let steps = [1.0, 2.0, 5.0].map(|factor| factor * unit);
                let step = steps.into_iter().find(|step| high <= step * 5.0).unwrap_or(unit * 10.0);
                (0..=(high / step).ceil() as u32).map(|tick| f64::from(tick) * step).collect()
            }
        }
    }
}

fn label(x: f64, y: f64, anchor: &str, words: impl Render) -> Markup {
    html! { text x=(format!("{x:.0}")) y=(format!("{y:.0}")) text-anchor=(anchor) { (words) } }
}

pub fn draw(title: &str, scale: Scale, lines: &[Line]) -> Markup {
    let points = lines.iter().flat_map(|line| &line.points);
    let sizes = points.clone().map(|point| point.0.max(1));
    let first = sizes.clone().min().unwrap_or(1).ilog2();
    let last = ((sizes.max().unwrap_or(1) as f64).log2().ceil() as u32).max(first + 1).min(63);
    let x = |bytes: u64| {
        let octaves = (bytes.max(1) as f64).log2() - f64::from(first);
        LEFT + (RIGHT - LEFT) * octaves / f64::from(last - first)
    };
    let ticks = scale.ticks(points.map(|point| point.1));
    let (low, high) = (scale.position(ticks[0]), scale.position(ticks[ticks.len() - 1]));
    let y = |value: f64| BOTTOM + (TOP - BOTTOM) * (scale.position(value) - low) / (high - low);

    let (mut rules, mut labels) = (String::new(), Vec::new());
    for &tick in &ticks {
        rules += &format!("M{LEFT} {:.0}H{RIGHT}", y(tick));
        let digits = format!("{tick:.4}");
        let digits = digits.trim_end_matches('0').trim_end_matches('.');
        labels.push(label(LEFT - 6.0, y(tick) + 4.0, "end", digits));
    }
    for power in (first..=last).step_by((last - first + 1).div_ceil(MOST_SIZE_LABELS) as usize) {
        let size = 1 << power;
        rules += &format!("M{:.0} {TOP}V{BOTTOM}", x(size));
        labels.push(label(x(size), BOTTOM + 16.0, "middle", byte_size(size).replace(".0", "")));
    }
    let place = |&(bytes, value): &(u64, f64)| format!("{:.0} {:.0}", x(bytes), y(value));
    let legend = html! {
        @for line in lines.iter().filter(|line| !line.is_dotted) {
            tspan dx="12" fill=(line.color) { "● " (line.name) }
        }
    };
    html! {
        svg width=(WIDTH) height=(HEIGHT) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img"
            font-size="12" fill="#59636e" {
            title { (title) }
            path d=(rules) stroke="#e1e6eb" {}
            @for label in labels { (label) }
            @for line in lines { (stroke(line, line.points.iter().map(place).collect())) }
            (label(LEFT, 18.0, "start", html! { tspan font-weight="bold" { (title) } }))
            (label(RIGHT, 18.0, "end", legend))
        }
    }
}

fn stroke(Line { color, is_dotted, .. }: &Line, places: Vec<String>) -> Markup {
    let curve = format!("M{}", places.join("L"));
    // A segment of no length with round caps is drawn as a dot.
    let dots = format!("M{}h0", places.join("h0M"));
    let (width, dashes) = if *is_dotted { (None, Some("2 3")) } else { (Some(1.75), None) };
    html! {
        path d=(curve) fill="none" stroke=(color) stroke-width=[width] stroke-dasharray=[dashes] {}
        @if !is_dotted {
            path d=(dots) fill="none" stroke=(color) stroke-width="5" stroke-linecap="round" {}
        }
    }
}
