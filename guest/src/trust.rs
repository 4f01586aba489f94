//! Certificates that the host adds to those that the image trusts.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use sandboxrun_protocol::guest::{ADDED_ROOTS, ROOT_BUNDLE};

/// Where Debian and Alpine, Red Hat, SUSE and LibreSSL keep their roots.
const BUNDLES: [&str; 4] = [
    ROOT_BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn add(pem: &str) -> io::Result<()> {
    for path in [ADDED_ROOTS, ROOT_BUNDLE] {
        Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
    }
    fs::write(ADDED_ROOTS, pem)?;
    let bundle = BUNDLES.into_iter().find(|path| Path::new(path).is_file()).unwrap_or(ROOT_BUNDLE);
    File::options()
        .append(true)
        .create(true)
        .open(bundle)?
        .write_all(format!("\n{pem}").as_bytes())?;
    if bundle != ROOT_BUNDLE {
        // It may be a link to nothing.
        let _ = fs::remove_file(ROOT_BUNDLE);
        std::os::unix::fs::symlink(bundle, ROOT_BUNDLE)?;
    }
    Ok(())
}
