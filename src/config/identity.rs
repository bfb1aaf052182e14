//! `sasl_identity`: the identity that a cloud gives to the machine or the pod.

use ngx_kafka_client::Address;
use ngx_kafka_credentials::{Aws, Azure, Environment, Google, Source};

use super::login;
use super::values::{Value, set_once};

pub const SYNTAX: &str = "aws [region=name] [role=arn] | azure [client_id=id] | google";

pub enum Identity {
    Aws { region: Option<String>, role: Option<String> },
    Azure { client_id: Option<String> },
    Google,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    Aws,
    Azure,
    Google,
}

const CLOUDS: &[(&str, Cloud)] =
    &[("aws", Cloud::Aws), ("azure", Cloud::Azure), ("google", Cloud::Google)];

impl Identity {
    /// There is at least one value.
    pub fn read(values: &[Value]) -> Result<Self, String> {
        let rest = &values[1..];
        Ok(match values[0].keyword(CLOUDS)? {
            Cloud::Aws => {
                let [region, role] =
                    parameters(rest, ["region", "role"], "region=name or role=arn")?;
                Self::Aws { region, role }
            }
            Cloud::Azure => {
                let [client_id] = parameters(rest, ["client_id"], "client_id=id")?;
                Self::Azure { client_id }
            }
            Cloud::Google => {
                let [] = parameters(rest, [], "nothing after \"google\"")?;
                Self::Google
            }
        })
    }

    pub fn cloud(&self) -> Cloud {
        match self {
            Self::Aws { .. } => Cloud::Aws,
            Self::Azure { .. } => Cloud::Azure,
            Self::Google => Cloud::Google,
        }
    }

    /// There is at least one broker.
    pub fn source(
        self,
        brokers: &[Address],
        scope: &str,
        environment: &mut Environment,
    ) -> Result<Box<dyn Source>, String> {
        Ok(match self {
            Self::Aws { region, role } => Box::new(Aws::new(region, role, brokers, environment)?),
            Self::Azure { client_id } => {
                Box::new(Azure::new(client_id, scope, &brokers[0], environment)?)
            }
            Self::Google => Box::new(Google::new(environment)?),
        })
    }
}

fn parameters<const N: usize>(
    values: &[Value],
    names: [&'static str; N],
    expected: &str,
) -> Result<[Option<String>; N], String> {
    let mut found = [const { None }; N];
    for value in values {
        let mut known = names.iter().enumerate();
        let known = known.find_map(|(at, name)| Some((at, value.parameter(name)?)));
        let (at, parameter) = known.ok_or_else(|| value.invalid(expected))?;
        set_once(&mut found[at], login::text(parameter)?, parameter)?;
    }
    Ok(found)
}
