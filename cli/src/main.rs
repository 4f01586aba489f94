//! `kubectl sandbox`: runs code in the cluster's microVMs, and shows the state of the platform.
//!
//! - `run` turns flags into a `SandboxRun`, follows it, and acts as if the program had run here.
//! - `nodes` and `doctor` say which nodes take runs, and what to fix.
//! - `terminal` is the one way out for text, so that nothing remote can drive a terminal.
//!
//! Of the workspace, it depends only on `client`, `crds` and `rules`.
#![forbid(unsafe_code)]

mod doctor;
mod nodes;
mod run;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use sandboxrun_client::{Cluster, ConnectOptions};

/// Run untrusted code in KVM microVMs
#[derive(Parser)]
#[command(name = "kubectl-sandbox", bin_name = "kubectl sandbox", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Run a file or a command, print its output, and exit with its code
    Run(Box<run::Flags>),
    /// Show each node's capacity and use, and why it takes no runs
    Nodes(System),
    /// Check the installation, and say what to fix
    Doctor(System),
}

#[derive(Args)]
#[command(next_help_heading = "Cluster", next_display_order = 100)]
struct Connection {
    /// The namespace of runs [default: that of the context]
    #[arg(short, long, global = true, value_parser = namespace)]
    namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Args)]
struct System {
    /// Where sandboxrun is installed [default: its Helm release's, else sandboxrun-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    system_namespace: Option<String>,
}

impl System {
    async fn namespace(self, cluster: &Cluster) -> String {
        match self.system_namespace {
            Some(namespace) => namespace,
            None => cluster.system_namespace().await,
        }
    }
}

/// The name becomes part of a URL's path.
fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if text.is_empty() || !text.chars().all(allowed) {
        return Err("a namespace's name has only lower-case letters, digits and dashes");
    }
    Ok(text.to_owned())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            // clap's own code is 2, which a caller would take for the program's.
            let failed = error.print().is_err() || error.use_stderr();
            return ExitCode::from(if failed { run::CLI_FAILED } else { 0 });
        }
    };
    let failure = if matches!(cli.command, Command::Run(_)) { run::CLI_FAILED } else { 1 };
    ExitCode::from(dispatch(cli).await.unwrap_or_else(|error| {
        terminal::note(&error.to_string());
        failure
    }))
}

async fn dispatch(cli: Cli) -> anyhow::Result<u8> {
    let Connection { namespace, context, kubeconfig } = cli.connection;
    let cluster = Cluster::connect(ConnectOptions { kubeconfig, context, namespace }).await?;
    match cli.command {
        Command::Run(flags) => Ok(run::run(&cluster, *flags).await?),
        Command::Nodes(system) => {
            let nodes = cluster.nodes(&system.namespace(&cluster).await).await?;
            terminal::print(&nodes::table(&nodes))?;
            Ok(0)
        }
        Command::Doctor(system) => {
            let findings = doctor::examine(&cluster, system).await;
            terminal::print(&doctor::render(&findings))?;
            Ok(findings.iter().any(doctor::Finding::is_failure).into())
        }
    }
}
