//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use lexopt::Arg::{Long, Short, Value};
use lexopt::{Error, Parser, ValueExt};
use ngx_kafka_store::check_topic_name;

use crate::edit::Edit;

pub const USAGE: &str = "\
usage: ngx-kafka-spool COMMAND DIR [OPTIONS]

  list DIR [--json]                 records, bytes and the oldest time, by topic
  dump DIR [--topic T] [--values]   a line of JSON for each record, or only its value
  verify DIR                        name any damage, and fail if there is some
  retarget DIR FROM TO              give the records of one topic to another
  purge DIR --topic T               delete the records of a topic

DIR is the path of a cluster's \"spool\". The last two need its nginx stopped, and take:
  --dry-run         say what would change, and change nothing
  --drop-damaged    change damaged files too, which loses what cannot be read in them
";

pub enum Invocation {
    Help,
    Version,
    Run(Command, PathBuf),
}

pub enum Command {
    List { is_json: bool },
    Dump { topic: Option<String>, only_values: bool },
    Verify,
    Edit(Edit),
}

/// A command takes what it knows from here, and anything that is left is a mistake.
#[derive(Default)]
struct Options {
    topic: Option<String>,
    flags: Vec<String>,
}

pub fn parse() -> Result<Invocation, Error> {
    let mut parser = Parser::from_env();
    let mut words = Vec::new();
    let mut options = Options::default();
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(Invocation::Help),
            Long("version") => return Ok(Invocation::Version),
            Long("topic") if options.topic.is_some() => return Err("--topic is given twice".into()),
            Long("topic") => options.topic = Some(topic_name(&parser.value()?)?),
            Long(flag) => options.flags.push(flag.into()),
            Value(word) => words.push(word),
            Short(_) => return Err(argument.unexpected()),
        }
    }
    let [name, directory, rest @ ..] = &words[..] else {
        return Err("a command and a directory are needed".into());
    };
    let name = name.to_string_lossy();
    let command = options.command(&name, rest)?;
    match options.flags.pop().or(options.topic.map(|_| "topic".into())) {
        Some(option) => Err(format!("{name} does not take --{}", option.escape_debug()).into()),
        None => Ok(Invocation::Run(command, directory.into())),
    }
}

impl Options {
    fn command(&mut self, name: &str, words: &[OsString]) -> Result<Command, Error> {
        Ok(match (name, words) {
            ("list", []) => Command::List { is_json: self.take("json") },
            ("dump", []) => {
                Command::Dump { topic: self.topic.take(), only_values: self.take("values") }
            }
            ("verify", []) => Command::Verify,
            ("retarget", [from, to]) if from == to => return Err("FROM and TO are the same".into()),
            ("retarget", [from, to]) => self.edit(topic_name(from)?, Some(topic_name(to)?)),
            ("retarget", _) => return Err("retarget needs DIR FROM TO".into()),
            ("purge", []) => {
                let topic = self.topic.take().ok_or("purge needs --topic")?;
                self.edit(topic, None)
            }
            ("list" | "dump" | "verify" | "purge", [word, ..]) => {
                return Err(Error::UnexpectedArgument(word.clone()));
            }
            _ => return Err(format!("unknown command {name:?}").into()),
        })
    }

    fn edit(&mut self, topic: String, target: Option<String>) -> Command {
        let is_dry_run = self.take("dry-run");
        Command::Edit(Edit { topic, target, is_dry_run, drops_damaged: self.take("drop-damaged") })
    }

    fn take(&mut self, flag: &str) -> bool {
        self.flags.extract_if(.., |given| given == flag).count() > 0
    }
}

fn topic_name(word: &OsString) -> Result<String, Error> {
    let name = word.clone().string()?;
    check_topic_name(name.as_bytes()).map_err(|rule| format!("invalid topic {name:?}: {rule}"))?;
    Ok(name)
}
