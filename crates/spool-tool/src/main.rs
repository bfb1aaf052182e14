//! `ngx-kafka-spool` looks into a spool's directory, and repairs it. It opens no connection.

mod arguments;
mod dump;
mod edit;
mod list;
mod segments;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use arguments::{Command, Invocation, USAGE};
use segments::Segments;

fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    let result = match arguments::parse() {
        Ok(Invocation::Help) => write!(out, "{USAGE}").map(|()| true),
        Ok(Invocation::Version) => {
            writeln!(out, "ngx-kafka-spool {}", env!("CARGO_PKG_VERSION")).map(|()| true)
        }
        Ok(Invocation::Run(command, directory)) => run(command, &directory, &mut out),
        Err(error) => {
            warn(format_args!("{error}\n\n{}", USAGE.trim_end()));
            return ExitCode::from(2);
        }
    };
    let flushed = out.flush();
    match result.and_then(|is_complete| flushed.map(|()| is_complete)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => ExitCode::FAILURE,
        Err(error) => {
            warn(error);
            ExitCode::FAILURE
        }
    }
}

/// Returns false if it has had to pass something over, which it has named.
fn run(command: Command, directory: &Path, out: &mut impl Write) -> io::Result<bool> {
    let segments = &mut Segments::new(directory);
    match command {
        Command::List { is_json } => list::run(segments, is_json, out)?,
        Command::Dump { topic, only_values } => {
            dump::run(segments, topic.as_deref(), only_values, out)?
        }
        Command::Verify => {
            let mut records = 0;
            segments.for_each_run(None, |run| {
                records += run.records;
                Ok(())
            })?;
            let verdict = if segments.has_problems() { "" } else { ", and nothing is damaged" };
            writeln!(out, "{records} records can be read{verdict}")?;
        }
        Command::Edit(edit) => edit.run(segments, out)?,
    }
    Ok(!segments.has_problems())
}

fn warn(text: impl std::fmt::Display) {
    // There is nowhere else to say that this has failed.
    _ = writeln!(io::stderr(), "ngx-kafka-spool: {text}");
}
