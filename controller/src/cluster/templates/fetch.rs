//! What a template's order needs from the API server, and when that is read again.

use std::time::{Duration, Instant};

use sandboxrun_crds::{Network, Reason, ResolvedTemplate, TemplateReason};
use sandboxrun_rpc::PullSecret;

use crate::cluster::networks::ROTATION_INTERVAL;
use crate::cluster::{Now, Setback};

/// Registries' tokens are rotated, and a node may need the image at any time.
const PULL_SECRETS_REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    /// A new one is built only once the API server has confirmed the policies that allow it.
    revision: String,
    pub pull_secrets: Vec<String>,
    /// The rules of `prepareNetwork`.
    pub network: Network,
}

#[derive(Clone, Debug, Default)]
pub struct Fetched {
    pub pull_secrets: Vec<PullSecret>,
    /// The same rules, with their Secrets.
    pub network: Network,
}

#[derive(Default)]
pub(super) struct Fetch {
    needs: Needs,
    /// `None` until the first read ends.
    pub found: Option<Result<Fetched, (TemplateReason, String)>>,
    /// `None` while a read is under way, and when no other is needed.
    next_read: Option<Instant>,
}

impl Needs {
    fn of(template: &ResolvedTemplate) -> Self {
        let egress = template.prepare.as_ref().map(|prepare| prepare.network.egress.clone());
        Self {
            revision: template.revision.clone(),
            pull_secrets: template.defaults.image_pull_secrets.clone(),
            network: Network { egress: egress.unwrap_or_default(), ..Network::default() },
        }
    }

    /// How long what is fetched stays good. `None` if it names no Secret.
    fn lifetime(&self) -> Option<Duration> {
        let rotated = self.network.secrets().next().map(|_| ROTATION_INTERVAL);
        rotated.or((!self.pull_secrets.is_empty()).then_some(PULL_SECRETS_REFRESH))
    }
}

impl Fetch {
    /// Follows the spec, and returns what to read if a read is due. `built` is the revision that
    /// the template's status names.
    pub fn due(
        &mut self,
        template: &ResolvedTemplate,
        built: Option<&str>,
        now: Now,
    ) -> Option<Needs> {
        let needs = Needs::of(template);
        if needs != self.needs {
            let is_whole = built == Some(&needs.revision) && needs.lifetime().is_none();
            let as_it_is = Fetched { pull_secrets: Vec::new(), network: needs.network.clone() };
            let next_read = (!is_whole).then_some(now.instant);
            *self = Self { needs, found: is_whole.then_some(Ok(as_it_is)), next_read };
        }
        self.next_read.take_if(|at| *at <= now.instant).map(|_| self.needs.clone())
    }

    pub fn is_good(&self) -> bool {
        matches!(self.found, Some(Ok(_)))
    }

    pub fn take(&mut self, needs: &Needs, found: Result<Fetched, Setback>, now: Now) {
        if self.needs != *needs {
            return;
        }
        let wait = if found.is_ok() { needs.lifetime() } else { Some(RETRY) };
        self.next_read = wait.map(|wait| now.instant + wait);
        self.found = Some(match found {
            Ok(found) => Ok(found),
            // The API server's trouble says nothing about the Secret.
            Err(Setback::Requeue(_)) if self.is_good() => return,
            Err(Setback::Requeue(problem)) => Err((TemplateReason::InternalError, problem)),
            Err(Setback::Fail(outcome)) => Err(match outcome.reason {
                Reason::ImagePullFailed => (TemplateReason::ImagePullFailed, outcome.message),
                _ => (TemplateReason::InputUnavailable, outcome.message),
            }),
        });
    }
}
