//! The table. Rows are printed as they are measured, and those with a goal once more at the end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub const HEADER: &str = "| Work | Sluicer | OpenSearch, or as named | Ratio | Goal | Met |\n|---|---|---|---|---|---|";

static SUMMARY: Mutex<Vec<String>> = Mutex::new(Vec::new());
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A number of which less is better, and how it is shown.
pub type Figure = (f64, String);

#[derive(Clone)]
pub enum Goal {
    /// The other's cost is at least so many times Sluicer's.
    Faster(f64),
    /// Sluicer's cost is at most so many times the other's.
    Within(f64),
    Under(Figure),
}

impl Goal {
    /// Its words, and whether it is met. That is unknown without the other's figure.
    fn verdict(self, own: f64, ratio: Option<f64>) -> (String, Option<bool>) {
        match self {
            Self::Faster(times) => (format!("{times}× as fast"), ratio.map(|ratio| ratio >= times)),
            Self::Within(times) => (format!("at most {times}× the other"), ratio.map(|ratio| ratio * times >= 1.0)),
            Self::Under((limit, shown)) => (format!("under {shown}"), Some(own < limit)),
        }
    }
}

/// Prints Sluicer's figure and any other beside it, and returns the other's cost over Sluicer's.
pub fn report(work: &str, figures: impl IntoIterator<Item = Figure>) -> Option<f64> {
    judge(work, figures, None)
}

/// [`report`], with a goal.
pub fn judge(work: &str, figures: impl IntoIterator<Item = Figure>, goal: impl Into<Option<Goal>>) -> Option<f64> {
    let mut figures = figures.into_iter();
    let (own, other) = (figures.next().expect("Sluicer's figure"), figures.next());
    let ratio = other.as_ref().map(|other| other.0 / own.0);
    let (goal, is_met) = goal.into().map(|goal| goal.verdict(own.0, ratio)).unwrap_or_default();
    let (other, shown) = (other.unwrap_or_default().1, ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default());
    let met = is_met.map_or("", |is_met| if is_met { "yes" } else { "**no**" });
    print(format!("| {work} | {} | {other} | {shown} | {goal} | {met} |", own.1), !goal.is_empty());
    ratio
}

pub fn judge_mean(work: &str, ratios: &[f64], goal: Goal) {
    if !ratios.is_empty() {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        judge(&format!("{work}, geometric mean of {}", ratios.len()), [1.0, mean].map(|cost| (cost, "".into())), goal);
    }
}

fn print(row: String, is_in_summary: bool) {
    println!("{row}");
    SUMMARY.lock().expect("no panic holds it").extend(is_in_summary.then_some(row));
}

/// Runs a part. If it fails, its error becomes a row and the others go on.
pub fn attempt<T>(name: &str, part: impl FnOnce() -> T) -> Option<T> {
    let note = |cause: Box<dyn std::any::Any + Send>| {
        let text = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref::<&str>().copied());
        let start: String = text.unwrap_or_default().replace(['|', '\n'], " ").chars().take(300).collect();
        HAS_FAILED.store(true, Ordering::Relaxed);
        print(format!("| `{name}` | Failed: {start} | | | | **no** |"), true);
    };
    catch_unwind(AssertUnwindSafe(part)).map_err(note).ok()
}

/// Repeats the goals and the failures. Returns whether every part ran to its end.
pub fn summarize() -> bool {
    println!("\n{HEADER}\n{}", SUMMARY.lock().expect("no panic holds it").join("\n"));
    !HAS_FAILED.load(Ordering::Relaxed)
}

pub fn seconds(elapsed: Duration) -> Figure {
    (elapsed.as_secs_f64(), format!("{:.2} s", elapsed.as_secs_f64()))
}

pub fn millis(elapsed: Duration) -> Figure {
    (elapsed.as_secs_f64(), format!("{:.1} ms", elapsed.as_secs_f64() * 1e3))
}

pub fn megabytes(bytes: u64) -> Figure {
    (bytes as f64, format!("{:.0} MB", bytes as f64 / 1e6))
}

pub fn rate(count: usize, elapsed: Duration) -> Figure {
    let each = elapsed.as_secs_f64() / count as f64;
    (each, format!("{:.0} a second", each.recip()))
}

/// Says what a figure is of, if that is not OpenSearch.
pub fn named((cost, shown): Figure, name: &str) -> Figure {
    (cost, format!("{shown} {name}"))
}
