//! One line on a terminal that says what a run is doing, and is gone when the output comes.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sandboxrun_crds::{Phase, Reason, SandboxRunStatus};

use crate::terminal::one_line;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(quiet: bool) -> Self {
        if quiet || !stderr().is_terminal() {
            return Self(ProgressBar::hidden());
        }
        // A long message wraps: its end often says what to do.
        let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new_spinner()
            .with_style(style)
            .with_message("Waiting for the controller")
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        Self(bar)
    }

    pub fn show(&self, status: &SandboxRunStatus) {
        self.say(&describe(status));
    }

    pub fn say(&self, text: &str) {
        self.0.set_message(one_line(text));
    }
}

fn describe(status: &SandboxRunStatus) -> String {
    let node = status.node_name.as_deref().unwrap_or_default();
    let stage = match (status.phase, status.reason) {
        (_, Some(Reason::TemplateNotReady)) => "Waiting for the template".to_owned(),
        (_, Some(Reason::QuotaExceeded)) => "Waiting for the namespace's quota".to_owned(),
        (_, Some(Reason::PolicyNotReady)) => "Waiting for a policy".to_owned(),
        (Phase::Pending, Some(reason)) => format!("Waiting for a node ({reason})"),
        (Phase::Pending, None) => "Waiting for a node".to_owned(),
        (Phase::Scheduled, Some(Reason::PullingImage)) => format!("Pulling the image on {node}"),
        (Phase::Scheduled, _) => format!("Starting on {node}"),
        _ => format!("Running on {node}"),
    };
    if status.message.is_empty() { stage } else { format!("{stage}: {}", status.message) }
}
