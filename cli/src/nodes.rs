//! `kubectl sandbox nodes`: a table in the style of `kubectl get`.

use sandboxrun_client::{NodeState, NodeView};
use sandboxrun_crds::{Bytes, Millicores};

use crate::terminal::one_line;

const HEADER: [&str; 7] = ["NAME", "STATUS", "RUNS", "CPU", "MEMORY", "VERSION", "NOTE"];

pub fn table(nodes: &[NodeView]) -> String {
    let rows: Vec<_> =
        [HEADER.map(String::from)].into_iter().chain(nodes.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; HEADER.len()] = std::array::from_fn(|column| width(column).unwrap_or(0));
    (rows.iter())
        .map(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
            format!("{}\n", cells.collect::<String>().trim_end())
        })
        .collect()
}

fn row(node: &NodeView) -> [String; 7] {
    let [runs, cpu, memory, version] = match &node.report {
        Some(report) if node.state != NodeState::AgentLost => [
            report.runs.to_string(),
            format!("{}/{}", cores(report.used.cpu), cores(report.capacity.cpu)),
            format!("{}/{}", size(report.used.memory), size(report.capacity.memory)),
            report.version.clone(),
        ],
        _ => ["-"; 4].map(String::from),
    };
    let (status, note) = describe(node);
    [&node.name, status, &runs, &cpu, &memory, &version, &note].map(one_line)
}

/// The node's state in a word, and what keeps runs away from it.
pub fn describe(node: &NodeView) -> (&'static str, String) {
    match &node.state {
        NodeState::Ready if node.taints.is_empty() => ("Ready", String::new()),
        NodeState::Ready => ("Ready", format!("runs must tolerate {}", node.taints.join(", "))),
        NodeState::NoAgent => ("NoAgent", "no agent reports from it".into()),
        NodeState::AgentLost => ("AgentLost", "its agent has stopped reporting".into()),
        NodeState::Unusable(problem) => ("Unusable", problem.cause.clone()),
        NodeState::Unlabelled => {
            ("Unlabelled", "it lacks the label sandboxrun.dev/kvm=true".into())
        }
        NodeState::NotReady => ("NotReady", "Kubernetes does not call it Ready".into()),
        NodeState::Cordoned => ("Cordoned", "it is cordoned".into()),
    }
}

fn cores(cpu: Millicores) -> f64 {
    cpu.0 as f64 / 1000.0
}

/// Rounded, since a node's memory is seldom a whole number of anything.
fn size(bytes: Bytes) -> String {
    match bytes.0 >> 20 {
        0 => "0".to_owned(),
        mebibytes @ ..1024 => format!("{mebibytes}Mi"),
        mebibytes => format!("{:.1}Gi", mebibytes as f64 / 1024.0),
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_crds::{NodeProblem, NodeReport, Resources};

    use super::*;

    #[test]
    fn the_table_lines_up_and_holds_no_control_character() {
        let report = NodeReport {
            format: NodeReport::FORMAT,
            node: "a".into(),
            version: "0.1.0".into(),
            problem: None,
            capacity: Resources { cpu: Millicores(4000), memory: Bytes::mebi(5700) },
            used: Resources { cpu: Millicores(1500), memory: Bytes::mebi(600) },
            runs: 2,
        };
        let problem = NodeProblem { cause: "no\u{1b}KVM".into(), fix: String::new() };
        let view = |name: &str, state, report| NodeView {
            name: name.into(),
            state,
            report,
            taints: vec![],
        };
        let nodes = [
            view("node-a", NodeState::Ready, Some(report)),
            view("b", NodeState::Unusable(problem), None),
        ];
        assert_eq!(
            table(&nodes),
            "NAME     STATUS     RUNS   CPU     MEMORY        VERSION   NOTE\n\
             node-a   Ready      2      1.5/4   600Mi/5.6Gi   0.1.0\n\
             b        Unusable   -      -       -             -         no\\u001bKVM\n"
        );
    }
}
