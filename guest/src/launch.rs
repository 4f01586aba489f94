//! What a new process does between the fork and becoming the program.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::MsFlags;
use nix::sys::signal::SigSet;
use nix::unistd::{self, AccessFlags, Gid, Pid, Uid};
use sandboxrun_protocol::files::OUTPUT_DIR;
use sandboxrun_protocol::guest::{Program, SCRIPT_DIR};

use crate::cgroup::{self, Cgroup};
use crate::error::{Context, Error, Result};
use crate::machine::HOSTNAME;
use crate::root::{INERT, graft};
use crate::script::ScriptFolder;
use crate::user::{self, User};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Left to itself, npm waits 70 s between its tries before it reports a host that is denied.
const NPM_RETRY: (&str, &str) = ("NPM_CONFIG_FETCH_RETRY_MINTIMEOUT", "100");

/// Forks the program straight into its cgroup, with mounts of its own. If it cannot start, it
/// writes why to `complaints` and exits.
pub fn fork(
    program: &Program,
    cgroup: &Cgroup,
    scripts: &ScriptFolder,
    stdio: [OwnedFd; 3],
    complaints: OwnedFd,
) -> Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;

    let folder = cgroup.open()?;
    // SAFETY: `clone_args` holds only integers, and zero is each one's default.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    args.flags = CLONE_INTO_CGROUP | (libc::CLONE_NEWNS | libc::CLONE_NEWCGROUP) as u64;
    args.exit_signal = libc::SIGCHLD as u64;
    args.cgroup = folder.as_raw_fd() as u64;
    // SAFETY: with no shared memory this is a fork, and init has one thread, so no lock is held.
    let pid = unsafe { libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) };
    if Errno::result(pid).to("start a process")? != 0 {
        return Ok(Pid::from_raw(pid as i32));
    }
    let Err(Error(complaint)) = become_program(program, cgroup, scripts, stdio);
    // Short enough for the pipe, which nobody reads until this process has ended.
    let _ = File::from(complaints).write_all(&complaint.as_bytes()[..complaint.len().min(2048)]);
    // SAFETY: it ends the process at once, and runs none of init's destructors.
    unsafe { libc::_exit(127) }
}

/// Looks up the user and the command, and reads the start of the command's file.
pub fn prefetch(program: &Program) {
    const MAX_BYTES: u64 = 4 << 20;
    let Ok(user) = find_user(program) else { return };
    let search_path = environment(&program.env, &user)["PATH"];
    let command = program.argv.first().and_then(|name| find_command(name, search_path).ok());
    if let Some(file) = command.filter(|path| path.is_file()).and_then(|path| File::open(path).ok())
    {
        let _ = std::io::copy(&mut file.take(MAX_BYTES), &mut std::io::sink());
    }
}

fn find_user(program: &Program) -> Result<User> {
    user::resolve(&program.user, program.unprivileged, &table("/etc/passwd"), &table("/etc/group"))
}

fn become_program(
    program: &Program,
    cgroup: &Cgroup,
    scripts: &ScriptFolder,
    stdio: [OwnedFd; 3],
) -> Result<Infallible> {
    let user = find_user(program)?;

    unistd::setsid().to("start a session")?;
    SigSet::empty().thread_set_mask().to("unblock signals")?;
    for pipe in &stdio {
        // Opening /dev/stdout checks the pipe's owner.
        std::os::unix::fs::fchown(pipe, Some(user.uid), Some(user.gid)).to("hand over a pipe")?;
    }
    let [stdin, stdout, stderr] = &stdio;
    unistd::dup2_stdin(stdin)
        .and(unistd::dup2_stdout(stdout))
        .and(unistd::dup2_stderr(stderr))
        .to("set up streams")?;

    let working_dir = Path::new("/").join(&program.working_dir);
    fs::create_dir_all(&working_dir)
        .to(format_args!("create the working folder {working_dir:?}"))?;
    arrange_mounts(program, cgroup, scripts)?;
    unistd::chdir(&working_dir).to(format_args!("enter the working folder {working_dir:?}"))?;
    assume(&user, program.unprivileged).to(format_args!("become user {}", user.uid))?;
    execute(&program.argv, &environment(&program.env, &user))
}

/// An image's list of users or groups, or nothing if it has none.
fn table(path: &str) -> String {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

fn arrange_mounts(program: &Program, cgroup: &Cgroup, scripts: &ScriptFolder) -> Result<()> {
    let restrict = |path, flags| graft(path, path, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | flags);

    // Runtimes size their heaps by what they find here.
    graft(cgroup.path(), cgroup::ROOT, MsFlags::MS_BIND)?;
    restrict(cgroup::ROOT, MsFlags::MS_RDONLY | INERT)?;
    graft(scripts.path(), SCRIPT_DIR, MsFlags::MS_BIND)?;
    restrict(SCRIPT_DIR, MsFlags::MS_RDONLY)?;
    if program.read_only_root || program.unprivileged {
        for path in ["/tmp", OUTPUT_DIR] {
            graft(path, path, MsFlags::MS_BIND)?;
        }
    }
    if program.read_only_root {
        restrict("/", MsFlags::MS_RDONLY)?;
    }
    if program.unprivileged {
        if !program.read_only_root && Path::new("/var/tmp").is_dir() {
            graft("/var/tmp", "/var/tmp", MsFlags::MS_BIND)?;
            restrict("/var/tmp", INERT)?;
        }
        for path in ["/tmp", OUTPUT_DIR, "/dev/shm"] {
            restrict(path, INERT)?;
        }
        // A user namespace would hand capabilities back. The kernel refuses one to a process whose
        // root is not the topmost mount, so cover the root with a copy of itself.
        graft("/", "/", MsFlags::MS_BIND | MsFlags::MS_REC)?;
    }
    Ok(())
}

fn assume(user: &User, unprivileged: bool) -> nix::Result<()> {
    if unprivileged {
        nix::sys::prctl::set_no_new_privs()?;
        for capability in 0..64 as libc::c_ulong {
            // SAFETY: this request takes one integer and touches no memory.
            match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) }) {
                Err(Errno::EINVAL) => break,
                other => other?,
            };
        }
    }
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    unistd::setgroups(&user.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    unistd::setresgid(gid, gid, gid)?;
    unistd::setresuid(uid, uid, uid)
}

fn environment<'a>(given: &'a [(String, String)], user: &'a User) -> BTreeMap<&'a str, &'a str> {
    let defaults =
        [("PATH", DEFAULT_PATH), ("HOME", user.home.as_str()), ("HOSTNAME", HOSTNAME), NPM_RETRY];
    let mut env = BTreeMap::from(defaults);
    env.extend(given.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    env
}

fn execute(argv: &[String], env: &BTreeMap<&str, &str>) -> Result<Infallible> {
    let name = argv.first().ok_or_else(|| Error("there is no command to run".into()))?;
    let path = find_command(name, env["PATH"])?;
    let has_nul =
        |what: &str| Error(format!("{what} holds a NUL byte, which a program cannot be given"));
    let arguments =
        argv.iter().map(|word| CString::new(word.as_str()).map_err(|_| has_nul("an argument")));
    let variables = env.iter().map(|(name, value)| {
        CString::new(format!("{name}={value}"))
            .map_err(|_| has_nul(&format!("the variable {name}")))
    });
    let Err(errno) = unistd::execve(
        &CString::new(path.as_os_str().as_encoded_bytes()).map_err(|_| has_nul("the command"))?,
        &arguments.collect::<Result<Vec<_>>>()?,
        &variables.collect::<Result<Vec<_>>>()?,
    );
    let cause = match errno {
        Errno::ENOENT if path.exists() => {
            "the interpreter or loader that it names is not in the image"
        }
        Errno::ENOENT => "it is not in the image",
        Errno::ENOEXEC => "it is neither an x86-64 program nor a script with a #! line",
        Errno::E2BIG => "an argument or variable is over 128 KiB, or all of them are over 2 MiB",
        other => other.desc(),
    };
    Err(Error(format!("cannot run the command {name:?}: {cause}")))
}

fn find_command(name: &str, search_path: &str) -> Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let mut candidates = search_path.split(':').map(|folder| Path::new(folder).join(name));
    candidates
        .find(|path| path.is_file() && unistd::access(path, AccessFlags::X_OK).is_ok())
        .ok_or_else(|| Error(format!("the command {name:?} is not in the image's PATH")))
}
