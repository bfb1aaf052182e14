//! Amazon MSK's IAM access control, through OAUTHBEARER.

mod keys;
mod signature;
mod sts;

use ngx_kafka_client::{Address, Credential, Millis};

use self::keys::KeySource;
use self::sts::Sts;
use crate::http::Url;
use crate::{Environment, Grant, Source, Step};

pub struct Aws {
    region: String,
    keys: KeySource,
    /// It is assumed with the keys, and its own then sign.
    role: Option<(String, Sts)>,
}

impl Aws {
    pub fn new(
        region: Option<String>,
        role: Option<String>,
        brokers: &[Address],
        environment: &mut Environment,
    ) -> Result<Self, String> {
        let own_region = environment.any(&["AWS_REGION", "AWS_DEFAULT_REGION"])?;
        let region = region.or_else(|| brokers.iter().find_map(region_of)).or(own_region.clone());
        let region = region.ok_or(
            "the region is neither in the brokers' names nor in AWS_REGION: add \"region=\"",
        )?;
        let sts_region = own_region.unwrap_or(region.clone());
        if let Some(wrong) = [&region, &sts_region].into_iter().find(|it| !is_region(it)) {
            return Err(format!("{wrong:?} is not a region, such as \"us-east-1\""));
        }
        let sts = Sts::new(sts_region, environment)?;
        let keys = KeySource::choose(&sts, environment)?;
        let role = match role {
            Some(role) if !(role.starts_with("arn:") && role.contains(":role/")) => {
                return Err("\"role=\" takes a role's ARN: arn:aws:iam::ACCOUNT:role/NAME".into());
            }
            role => role.map(|role| (role, sts)),
        };
        Ok(Self { region, keys, role })
    }
}

impl Source for Aws {
    fn fetch(&self, wall: Millis) -> Step<Grant> {
        let mut step = self.keys.fetch(wall);
        if let Some((role, sts)) = self.role.clone() {
            step = step.then(move |keys| sts.assume_role(&role, &keys, wall));
        }
        let region = self.region.clone();
        // Each login gets a new signature, since the session ends when that expires.
        step.then(|keys| {
            Step::Done(Ok(Grant::new(keys.lifetime, move |wall| {
                Credential::token(signature::token(&keys, &region, wall).as_str().into())
            })))
        })
    }

    fn endpoints(&self) -> Vec<&Url> {
        self.keys.endpoint().into_iter().chain(self.role.iter().map(|(_, sts)| sts.url())).collect()
    }
}

fn region_of(broker: &Address) -> Option<String> {
    let host = broker.host().trim_end_matches('.');
    let start = host.strip_suffix(".cn").unwrap_or(host).strip_suffix(".amazonaws.com")?;
    start.rsplit('.').next().filter(|label| is_region(label)).map(String::from)
}

fn is_region(text: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase());
    let Some((words, number)) = text.rsplit_once('-') else { return false };
    text.len() < 64
        && words.contains('-')
        && words.split('-').all(is_word)
        && number.parse::<u8>().is_ok()
}
