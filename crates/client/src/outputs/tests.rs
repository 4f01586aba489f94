use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use ring::digest::digest;
use tempfile::TempDir;

use super::*;

fn inline(path: &str, content: &[u8]) -> OutputFile {
    OutputFile::inline(path.to_owned(), content, hex::encode(digest(&SHA256, content)))
}

/// A file whose URL answers one request with `response`.
fn served(content: &[u8], response: Vec<u8>) -> OutputFile {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/bucket/key?signature=hidden", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        stream.write_all(&response)
    });
    OutputFile { text: None, base64: None, url: Some(url), ..inline("large", content) }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn save(root: &TempDir, file: &OutputFile) -> Result<(), SaveError> {
    OutputFolder::open(&root.path().join("out")).unwrap().save(file, |_| {}).await
}

#[tokio::test]
async fn files_arrive_byte_for_byte() {
    let root = TempDir::new().unwrap();
    let large = Vec::from_iter((0..=255).cycle().take(1 << 20));
    for (file, content) in [
        (inline("a b/é/text", b"\xef\xbb\xbfa\r\n"), &b"\xef\xbb\xbfa\r\n"[..]),
        (inline("binary", b"\x89PNG\0"), b"\x89PNG\0"),
        (inline("binary", b""), b""),
        (served(&large, [b"HTTP/1.1 200 OK\r\n\r\n", &large[..]].concat()), &large),
    ] {
        save(&root, &file).await.unwrap();
        assert_eq!(fs::read(root.path().join("out").join(&file.path)).unwrap(), content);
    }
    assert_eq!(names(&root.path().join("out")), ["a b", "binary", "large"]);
}

#[tokio::test]
async fn no_path_and_no_link_leads_out_of_the_folder() {
    let root = TempDir::new().unwrap();
    let (out, kept) = (root.path().join("out"), root.path().join("kept"));
    fs::create_dir(&out).unwrap();
    fs::write(&kept, "mine").unwrap();
    symlink(root.path(), out.join("up")).unwrap();
    symlink(&kept, out.join("soft")).unwrap();
    fs::hard_link(&kept, out.join("hard")).unwrap();

    for path in
        ["", ".", "..", "../kept", "a/../../kept", kept.to_str().unwrap(), "a/", "a\0", "\n"]
    {
        assert!(matches!(save(&root, &inline(path, b"x")).await, Err(SaveError::Path)), "{path}");
    }
    for path in ["up/kept", "up/new/file", "hard/file"] {
        let refused = save(&root, &inline(path, b"x")).await;
        assert!(matches!(refused, Err(SaveError::NotAFolder(_))), "{path}");
    }
    for path in ["soft", "hard"] {
        save(&root, &inline(path, b"x")).await.unwrap();
        assert_eq!(fs::read(out.join(path)).unwrap(), b"x");
    }
    assert_eq!(fs::read(&kept).unwrap(), b"mine");
    assert_eq!(names(root.path()), ["kept", "out"]);
    assert_eq!(names(&out), ["hard", "soft", "up"]);
}

#[tokio::test]
async fn a_failure_leaves_the_old_file_and_nothing_else() {
    let root = TempDir::new().unwrap();
    save(&root, &inline("large", b"old")).await.unwrap();
    let answer = |response: &str| served(b"new", format!("HTTP/1.1 {response}").into_bytes());
    for (file, cause) in [
        (OutputFile { text: Some("odd".into()), ..inline("large", b"new") }, "SHA-256"),
        (OutputFile { sha256: None, ..inline("large", b"new") }, "SHA-256"),
        (OutputFile { text: None, ..inline("large", b"new") }, "no content"),
        (answer("200 OK\r\n\r\nne"), "SHA-256"),
        (answer("200 OK\r\n\r\nnew and more"), "SHA-256"),
        (answer("200 OK\r\nContent-Length: 3\r\n\r\nn"), "cannot download"),
        (answer("nonsense"), "cannot download it: http://127.0.0.1:"),
        (answer("403 Forbidden\r\n\r\nnew"), "403"),
        (answer("302 Found\r\nLocation: /other\r\n\r\n"), "302"),
    ] {
        let message = save(&root, &file).await.unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains("hidden"), "{message}");
        assert_eq!(names(&root.path().join("out")), ["large"]);
        assert_eq!(fs::read(root.path().join("out/large")).unwrap(), b"old");
    }
}
