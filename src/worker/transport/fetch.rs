//! Carries out the steps by which a service gives a grant.

use std::path::Path;
use std::rc::Rc;
use std::task::Poll;

use ngx_kafka_client::{Credential, Millis, Secret};
use ngx_kafka_credentials::http::Response;
use ngx_kafka_credentials::{Grant, Next, Step};

use super::file_watch::{PasswordWatch, TokenFile};
use super::http_call::HttpCall;
use super::renewer::Fetcher;
use super::services::Services;
use super::tls_source::TlsSource;
use crate::config::Service;
use crate::nginx::{Socket, clock};

pub struct HttpFetcher {
    service: Rc<Service>,
    password: PasswordWatch,
    tls: Option<TlsSource>,
    /// One fetch may take this long, with all its steps.
    timeout: Millis,
    failures: usize,
    token_file: Option<TokenFile>,
    fetch: Option<Fetch>,
}

struct Fetch {
    deadline: Millis,
    progress: Progress,
    trial: Trial,
}

/// What a fetch has shown about the client's id and secret.
#[derive(Default)]
struct Trial {
    /// They are there if the fetch has used them.
    client: Option<Credential>,
    /// The issuer has judged them. Issuers differ in how they refuse, so any answer counts that is
    /// not that of an outage.
    is_judged: bool,
}

enum Progress {
    Before(Step<Grant>),
    Calling(Box<HttpCall>, Next<Response, Grant>),
}

enum Outcome {
    Advanced(Progress),
    Blocked(Progress),
    Granted(Grant),
}

impl HttpFetcher {
    pub fn new(service: Rc<Service>, timeout: Millis) -> Self {
        let tls = service.tls.as_ref();
        Self {
            password: PasswordWatch::new(&service.client),
            tls: tls.map(|(context, files)| TlsSource::new(context.clone(), Some(files))),
            service,
            timeout,
            failures: 0,
            token_file: None,
            fetch: None,
        }
    }

    fn start(&mut self, now: Millis) -> Fetch {
        if let Some(file) = &mut self.token_file {
            file.discard_answer();
        }
        let progress = Progress::Before(self.service.source.fetch(clock::wall()));
        Fetch { deadline: now + self.timeout, progress, trial: Trial::default() }
    }

    fn take_step(
        &mut self,
        progress: Progress,
        trial: &mut Trial,
        services: &Services,
        now: Millis,
    ) -> Result<Outcome, String> {
        let blocked = |step| Ok(Outcome::Blocked(Progress::Before(step)));
        let next_step = match progress {
            Progress::Before(Step::Done(result)) => return result.map(Outcome::Granted),
            Progress::Before(Step::Password(next)) => match self.password.poll(services, now) {
                Poll::Ready(credential) => next(trial.client.insert(credential).clone()),
                Poll::Pending => return blocked(Step::Password(next)),
            },
            Progress::Before(Step::Read(path, next)) => match self.read(&path, services) {
                Poll::Ready(token) => next(token?),
                Poll::Pending => return blocked(Step::Read(path, next)),
            },
            Progress::Before(Step::Send(request, next)) => {
                let tls = match (request.url().is_secure(), &mut self.tls) {
                    (false, _) => None,
                    (true, None) => return Err(request.url().blame("TLS is not set up")),
                    (true, Some(tls)) => match tls.poll(services, now) {
                        Poll::Ready(context) => Some(context),
                        Poll::Pending => return blocked(Step::Send(request, next)),
                    },
                };
                trial.is_judged = false;
                let call = HttpCall::start(&request, tls, self.failures, services)?;
                return Ok(Outcome::Advanced(Progress::Calling(Box::new(call), next)));
            }
            Progress::Calling(mut call, next) => match call.poll(services) {
                Poll::Ready(response) => {
                    let response = response?;
                    trial.is_judged = !matches!(response.status, 408 | 429 | 502..=504);
                    next(response)
                }
                Poll::Pending => return Ok(Outcome::Blocked(Progress::Calling(call, next))),
            },
        };
        Ok(Outcome::Advanced(Progress::Before(next_step)))
    }

    fn read(&mut self, path: &Path, services: &Services) -> Poll<Result<Secret, String>> {
        self.token_file.take_if(|file| file.path() != path);
        self.token_file.get_or_insert_with(|| TokenFile::new(path.into())).poll(services)
    }

    fn explain_timeout(&self, progress: &Progress) -> String {
        let what = match progress {
            Progress::Calling(call, _) => call.explain_delay(),
            Progress::Before(Step::Read(path, _)) => format!("cannot read {path:?}"),
            Progress::Before(_) => "cannot read the files of its secrets".into(),
        };
        format!("{what} within half of \"connect_timeout\", {}ms", self.timeout)
    }
}

impl Fetcher for HttpFetcher {
    fn poll(&mut self, services: &Services, now: Millis) -> Poll<Result<Grant, String>> {
        let Fetch { deadline, mut progress, mut trial } =
            self.fetch.take().unwrap_or_else(|| self.start(now));
        let result = loop {
            match self.take_step(progress, &mut trial, services, now) {
                Ok(Outcome::Advanced(next)) => progress = next,
                Ok(Outcome::Blocked(progress)) if now < deadline => {
                    self.fetch = Some(Fetch { deadline, progress, trial });
                    return Poll::Pending;
                }
                Ok(Outcome::Blocked(progress)) => break Err(self.explain_timeout(&progress)),
                Ok(Outcome::Granted(grant)) => break Ok(grant),
                Err(why) => break Err(why),
            }
        };
        self.failures = self.failures.wrapping_add(result.is_err().into());
        if let Trial { client: Some(client), is_judged: true } = &trial {
            self.password.note_verdict(client, result.is_ok(), services);
        }
        Poll::Ready(result)
    }

    fn deadline(&self) -> Millis {
        let Some(fetch) = &self.fetch else { return Millis::MAX };
        fetch.deadline.min(match (&fetch.progress, &self.tls) {
            (Progress::Before(Step::Password(_)), _) => self.password.deadline(),
            (Progress::Before(Step::Send(..)), Some(tls)) => tls.deadline(),
            _ => Millis::MAX,
        })
    }

    fn socket(&self) -> Option<&Socket> {
        match &self.fetch.as_ref()?.progress {
            Progress::Calling(call, _) => call.socket(),
            Progress::Before(_) => None,
        }
    }
}
