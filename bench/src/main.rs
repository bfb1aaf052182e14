//! `./build.sh bench`: prints the tables of `docs/performance.md`, and fails if a target is not met.

mod alternatives;
mod backlog;
mod bodies;
mod chart;
mod code_order;
mod contest;
mod cpu;
mod distance;
mod end_to_end;
mod events;
mod growth;
mod instructions;
mod java;
mod latency;
mod librdkafka;
mod load;
mod logging;
mod lua;
mod lz4;
mod memory;
mod pass;
mod producer;
mod redaction;
mod report;
mod rsyslog;
mod samples;
mod scaling;
mod spool;
mod stalls;
mod traffic;
mod turns;
mod whole_job;
mod worker;

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use report::Report;

type Section = (&'static str, fn(&mut Report));

const SECTIONS: [Section; 21] = [
    ("instructions", instructions::run),
    ("standards", instructions::compare_standards),
    ("redaction", redaction::run),
    ("lz4", lz4::run),
    ("alternatives", alternatives::run),
    ("rsyslog", whole_job::run),
    ("producer", producer::run),
    ("java", java::cost::run),
    ("scaling", scaling::run),
    ("growth", growth::run),
    ("lua", lua::run),
    ("pass", pass::run),
    ("bodies", bodies::run),
    ("latency", latency::run),
    ("stalls", stalls::run),
    ("memory", memory::run),
    ("events", events::run),
    ("spool", spool::run),
    ("distance", distance::run),
    ("java-distance", java::distance::run),
    ("kafka", end_to_end::run),
];
/// These run only when they are named.
const QUICK: Section = ("quick", instructions::run_once);
const ORDER: Section = ("order", code_order::write);

fn main() -> ExitCode {
    let (mut report, mut sections, mut draws_chart) = (Report::default(), Vec::new(), false);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--brief" => samples::be_brief(),
            "--chart" => draws_chart = true,
            "--profiles" if arguments.len() > 0 => {
                report.profiles = arguments.next().map(Into::into)
            }
            redaction::REDACTOR_ALONE => return redaction::redact_alone(arguments),
            lz4::CODEC_ALONE => return lz4::compress_files(arguments),
            name => match SECTIONS.iter().chain([&QUICK, &ORDER]).find(|section| section.0 == name)
            {
                Some(&section) => sections.push(section),
                None => return usage(),
            },
        }
    }
    for (name, run) in if sections.is_empty() { SECTIONS.into() } else { sections } {
        let start = Instant::now();
        run(&mut report);
        eprintln!("\n==> {name} took {} s", start.elapsed().as_secs());
    }
    if draws_chart {
        chart::write(&report.headlines);
    }
    report.conclude()
}

fn usage() -> ExitCode {
    eprintln!(
        "usage: ./build.sh bench [SECTION]... [--brief] [--chart] [--profiles FOLDER]

  SECTION     {}; by default, all
              {}: one repeat of the first three rows of instructions
              {}: write {} anew
  --brief     repeat nothing in new processes, for a first look
  --chart     draw {} from the sections that ran
  --profiles  keep callgrind's profiles",
        SECTIONS.map(|section| section.0).join(", "),
        QUICK.0,
        ORDER.0,
        code_order::PATH,
        chart::PATH
    );
    ExitCode::from(2)
}
