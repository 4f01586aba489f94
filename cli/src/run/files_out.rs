//! `--out`: saves a run's outputs.

use indicatif::HumanBytes;
use sandboxrun_client::OutputFolder;
use sandboxrun_crds::OutputFile;

use super::progress::Progress;

/// Saves each file that has content, and returns a note for each that could not be saved.
pub async fn save(folder: &OutputFolder, files: &[OutputFile], quiet: bool) -> Vec<String> {
    let mut failures = Vec::new();
    let mut progress = None;
    for file in files.iter().filter(|file| file.dropped.is_none()) {
        let show = |done| {
            let (done, size) = (HumanBytes(done), HumanBytes(file.size));
            let line = progress.get_or_insert_with(|| Progress::start(quiet));
            line.say(&format!("Downloading {}: {done} of {size}", file.path));
        };
        if let Err(error) = folder.save(file, show).await {
            failures.push(format!("could not save /out/{}: {error}", file.path));
        }
    }
    failures
}
