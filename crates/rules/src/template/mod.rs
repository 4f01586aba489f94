//! From a template's spec to a [`ResolvedTemplate`], and from that to what a node runs to build it.

#[cfg(test)]
mod tests;

use ring::digest::{SHA256, digest};
use sandboxrun_crds::{
    EnvValue, Limits, Prepare, ResolvedRun, ResolvedTemplate, SandboxRunSpec, SandboxTemplateSpec,
    Script, bounds,
};
use serde_json::json;

use crate::resolve::{SpecError, clean_script, count, limits, resolve, wrong};

/// Checks `spec`, parses its units and applies its defaults.
pub fn resolve_template(spec: &SandboxTemplateSpec) -> Result<ResolvedTemplate, SpecError> {
    let as_run = SandboxRunSpec {
        image: Some(spec.image.clone()),
        image_pull_secrets: spec.image_pull_secrets.clone(),
        command: spec.command.clone(),
        args: spec.args.clone(),
        env: spec.env.clone(),
        working_dir: spec.working_dir.clone(),
        run_as_user: spec.run_as_user,
        read_only_root: spec.read_only_root,
        unprivileged: spec.unprivileged,
        limits: spec.limits.clone(),
        node_selector: spec.node_selector.clone(),
        tolerations: spec.tolerations.clone(),
        priority: spec.priority,
        ..SandboxRunSpec::default()
    };
    if let Some(index) = spec.preload.iter().position(|name| !is_module_name(name)) {
        return Err(wrong(
            &format!("preload[{index}]"),
            "must be a module's name, such as os.path",
        ));
    }
    let limits = limits("prepareLimits", &spec.prepare_limits, bounds::DEFAULT_PREPARE_LIMITS)?;
    let script = spec.prepare.as_deref().map(clean_script).filter(|text| !text.trim().is_empty());
    let mut template = ResolvedTemplate {
        revision: String::new(),
        defaults: resolve(&as_run, None)?,
        prepare: script.map(|script| Prepare { script, limits }),
        preload: spec.preload.clone(),
        pool_size: count("pool.size", Some(spec.pool.size), bounds::POOL_SIZE)?.unwrap_or(0),
    };
    template.revision = revision(&template);
    Ok(template)
}

/// The run that executes `prepare`, for [`launch`](crate::launch).
pub fn prepare_run(template: &ResolvedTemplate) -> Option<ResolvedRun> {
    let Prepare { script, limits } = template.prepare.clone()?;
    Some(ResolvedRun {
        command: vec!["/bin/sh".to_owned(), "-e".to_owned()],
        args: Vec::new(),
        script: Some(Script { name: "prepare".to_owned(), text: script, args: Vec::new() }),
        run_as_user: Some(0),
        read_only_root: false,
        unprivileged: false,
        limits,
        ..script_run(template)
    })
}

/// What a run with only a `script` would be, with no text. Its interpreter is the one kept warm.
///
/// It has no variable from a Secret or ConfigMap, so none can enter a snapshot.
pub fn script_run(template: &ResolvedTemplate) -> ResolvedRun {
    let name = bounds::DEFAULT_SCRIPT_NAME.to_owned();
    let mut run = template.defaults.clone();
    run.script = Some(Script { name, text: String::new(), args: Vec::new() });
    run.env.retain(|variable| matches!(variable.value, EnvValue::Literal(_)));
    run
}

/// A hash of all that shapes the snapshot.
///
/// Only arrays are hashed, each element named here, so that a field added to a type later does not
/// make an upgrade prepare every template again.
fn revision(template: &ResolvedTemplate) -> String {
    let run = script_run(template);
    let machine = |limits: Limits| json!([limits.cpu.0, limits.memory.0, limits.disk.0]);
    let env: Vec<_> = (run.env.iter())
        .filter_map(|variable| match &variable.value {
            EnvValue::Literal(value) => Some([&variable.name, value]),
            _ => None,
        })
        .collect();
    // With more time or processes, a `prepare` that failed deserves another try.
    let prepare = template.prepare.as_ref().map(|Prepare { script, limits }| {
        json!([script, machine(*limits), limits.timeout, limits.cpu_time, limits.processes])
    });
    let recipe = json!([
        [run.image, run.command, run.args, env, run.working_dir],
        [run.run_as_user, run.read_only_root, run.unprivileged],
        machine(run.limits),
        prepare,
        template.preload,
    ]);
    hex::encode(&digest(&SHA256, recipe.to_string().as_bytes()).as_ref()[..8])
}

fn is_module_name(name: &str) -> bool {
    name.split('.').all(|part| {
        part.starts_with(|c: char| !c.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}
