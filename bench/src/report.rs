//! Markdown tables in which each row has its spread, its target and a verdict.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use ngx_kafka_tests::callgrind::Profile;

use crate::chart::Headline;
use crate::samples::Samples;

#[derive(Default)]
pub struct Report {
    /// Where to keep callgrind's output.
    pub profiles: Option<PathBuf>,
    pub headlines: Vec<Headline>,
    table: String,
    targets: usize,
    misses: Vec<String>,
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

impl Report {
    /// The headings are of the rows' names, the peer, our figure and the comparison.
    pub fn table(&mut self, headings: [&str; 4]) {
        println!("\n| {} | Target | Verdict |\n|-|-|-|-|-|-|", headings.join(" | "));
        self.table = headings[0].into();
    }

    /// For rows that have one figure, and nothing beside it.
    pub fn table_of_figures(&mut self, headings: [&str; 2]) {
        println!("\n| {} | Target | Verdict |\n|-|-|-|-|", headings.join(" | "));
        self.table = headings[0].into();
    }

    pub fn figure(&mut self, name: &str, samples: &Samples, target: Target) {
        println!("| {name} | {} |", self.judge(name, samples, target));
    }

    pub fn ratio(&mut self, name: &str, theirs: &Samples, ours: &Samples, target: Target) {
        self.row(name, [theirs, ours, &ours.over(theirs)], target);
    }

    pub fn difference(&mut self, name: &str, theirs: &Samples, ours: &Samples, target: Target) {
        self.row(name, [theirs, ours, &ours.less(theirs)], target);
    }

    /// For the chart. `share` is our cost over the peer's.
    pub fn headline(&mut self, peer: &'static str, name: &str, share: Samples) {
        self.headlines.push(Headline { peer, name: name.into(), share });
    }

    pub fn keep_profile(&self, name: &str, profile: &Profile) {
        if let Some(folder) = &self.profiles {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join(name), profile.text()).unwrap();
        }
    }

    pub fn conclude(self) -> ExitCode {
        if self.targets > 0 {
            println!("\nTargets met: {} of {}.", self.targets - self.misses.len(), self.targets);
        }
        self.misses.iter().for_each(|miss| println!("- Not met: {miss}"));
        ExitCode::from(u8::from(!self.misses.is_empty()))
    }

    fn row(&mut self, name: &str, columns: [&Samples; 3], target: Target) {
        let [theirs, ours] = [columns[0], columns[1]].map(with_spread);
        println!("| {name} | {theirs} | {ours} | {} |", self.judge(name, columns[2], target));
    }

    /// Returns a row's last three cells.
    fn judge(&mut self, name: &str, samples: &Samples, target: Target) -> String {
        let comparison = with_spread(samples);
        let (wanted, verdict) = match target.judge(samples) {
            None => Default::default(),
            Some((wanted, is_met)) => {
                self.targets += 1;
                if !is_met {
                    self.misses.push(format!("{}: {name}: {comparison}, {wanted}", self.table));
                }
                (wanted, if is_met { "met" } else { "**not met**" })
            }
        };
        format!("{comparison} | {wanted} | {verdict}")
    }
}

impl Target {
    /// Its text, and whether the whole spread meets it.
    fn judge(self, samples: &Samples) -> Option<(String, bool)> {
        let (low, high) = samples.spread();
        match self {
            Self::None => None,
            Self::AtMost(limit) => Some((format!("≤ {limit}"), high <= limit)),
            Self::AtLeast(limit) => Some((format!("≥ {limit}"), low >= limit)),
        }
    }
}

fn with_spread(samples: &Samples) -> String {
    let (median, (low, high)) = (number(samples.median()), samples.spread());
    let dash = if low < 0.0 { " to " } else { "–" };
    match samples.0.len() {
        1 => median,
        _ => format!("{median} ({}{dash}{})", number(low), number(high)),
    }
}

/// To three significant digits or three decimals, with commas between thousands.
pub fn number(value: f64) -> String {
    let decimals = 2 - value.abs().max(0.1).log10().floor() as i32;
    if decimals >= 0 {
        return format!("{value:.*}", decimals as usize);
    }
    let step = 10_f64.powi(-decimals);
    let mut text = format!("{:.0}", (value.abs() / step).round() * step);
    (1..text.len() - 2).rev().step_by(3).for_each(|at| text.insert(at, ','));
    if value < 0.0 { format!("-{text}") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_that_covers_the_target_does_not_meet_it() {
        let is_met = |target: Target, samples: &Samples| target.judge(samples).unwrap().1;
        let (few, many) = (Samples(vec![3.0, 1.0, 2.0]), (1..=9).map(f64::from).collect());
        assert!(is_met(Target::AtMost(3.0), &few) && !is_met(Target::AtMost(2.9), &few));
        assert!(is_met(Target::AtMost(7.0), &many) && !is_met(Target::AtMost(6.9), &many));
        assert!(is_met(Target::AtLeast(3.0), &many) && !is_met(Target::AtLeast(3.1), &many));
    }

    #[test]
    fn numbers_keep_three_digits() {
        let texts = [0.0456, 1.234, 999.0, 5284.0, -123_456.0, 1_208_400.0].map(number);
        assert_eq!(texts, ["0.046", "1.23", "999", "5,280", "-123,000", "1,210,000"]);
    }
}
