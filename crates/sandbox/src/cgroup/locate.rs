//! Where this process's cgroup is, from `/proc/self/cgroup` and `/proc/self/mountinfo`.

use std::path::{Path, PathBuf};

/// A cgroup's folders. Under v1 each controller may have its own.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Folders {
    V1 { memory: PathBuf, cpu: PathBuf, cpuacct: PathBuf, pids: PathBuf },
    V2(PathBuf),
}

impl Folders {
    pub fn locate(membership: &str, mounts: &str) -> Option<Self> {
        let v1 = |controller| folder(membership, mounts, Some(controller));
        // A hybrid host mounts v2 too, but with no controllers.
        match v1("memory") {
            Some(memory) => Some(Self::V1 {
                memory,
                cpu: v1("cpu")?,
                cpuacct: v1("cpuacct")?,
                pids: v1("pids")?,
            }),
            None => folder(membership, mounts, None).map(Self::V2),
        }
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { memory, cpu, cpuacct, pids } => Self::V1 {
                memory: memory.join(name),
                cpu: cpu.join(name),
                cpuacct: cpuacct.join(name),
                pids: pids.join(name),
            },
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    /// Each folder once: `cpu` and `cpuacct` are often one.
    pub fn distinct(&self) -> Vec<&Path> {
        let mut all: Vec<&Path> = match self {
            Self::V1 { memory, cpu, cpuacct, pids } => vec![memory, cpu, cpuacct, pids],
            Self::V2(folder) => vec![folder],
        };
        all.sort();
        all.dedup();
        all
    }
}

/// The folder for a v1 controller, or for v2 when there is none.
fn folder(membership: &str, mounts: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
    let own = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    // A later mount hides an earlier one at the same place.
    mounts.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_none(),
            ["cgroup", _, options] => controller.is_some() && lists(options),
            _ => false,
        };
        // A container may have only its own subtree mounted.
        let mut fields = mount.split(' ').skip(3);
        let (root, point) = (fields.next()?, fields.next()?);
        let below = own.strip_prefix(root).ok().filter(|_| matches)?;
        Some(Path::new(point).join(below).components().collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "30 22 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate";

    #[test]
    fn v2_is_found_with_and_without_a_cgroup_namespace() {
        for (membership, folder) in
            [("0::/pods/a:b\n", "/sys/fs/cgroup/pods/a:b"), ("0::/\n", "/sys/fs/cgroup")]
        {
            assert_eq!(Folders::locate(membership, UNIFIED), Some(Folders::V2(folder.into())));
        }
    }

    #[test]
    fn v1_wins_on_a_hybrid_host_and_a_mounted_subtree_is_honoured() {
        let membership =
            "4:memory:/pods/a\n3:cpu,cpuacct:/pods/a\n2:pids:/pods/a\n1:cpuset:/\n0::/\n";
        let mounts = "1 0 0:1 /pods/a /cg/memory rw - cgroup cgroup rw,memory\n\
            2 0 0:2 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            3 0 0:3 / /cg/pids rw - cgroup cgroup rw,pids\n\
            4 0 0:4 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
            5 0 0:5 / /cg/unified rw - cgroup2 cgroup2 rw";
        let folders = Folders::locate(membership, mounts).unwrap();
        let expected = ["/cg/cpu,cpuacct/pods/a", "/cg/memory", "/cg/pids/pods/a"];
        assert_eq!(folders.distinct(), expected.map(Path::new));
    }

    #[test]
    fn a_missing_controller_is_no_cgroup() {
        let mounts = "1 0 0:1 / /cg/memory rw - cgroup cgroup rw,memory";
        assert_eq!(Folders::locate("4:memory:/\n", mounts), None);
    }
}
