//! Host names for the servers that a test starts, and other files of Drover's own in `/etc`.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use drover_testkit::Drover;

/// Makes each name lead to 127.0.0.1, by giving Drover an `/etc/hosts` of its own. Call it before the server starts,
/// and after any other launcher is set.
pub fn with_names(drover: &mut Drover, names: &[&str]) {
    let hosts = drover.work.with_file_name("hosts");
    let lines: Vec<_> = ["localhost"].iter().chain(names).map(|name| format!("127.0.0.1 {name}\n")).collect();
    fs::write(&hosts, lines.concat()).expect("a hosts file");
    with_mount(drover, "mount --bind \"$0\" /etc/hosts", &hosts);
}

/// Starts Drover in a mount namespace of its own, after the command `mount`, in which `$0` is `source`.
pub fn with_mount(drover: &mut Drover, mount: &str, source: &Path) {
    let owner = fs::metadata(source).expect("the source's owner");
    let source = source.to_str().expect("a path in UTF-8");
    let script = format!("{mount} && exec \"$@\"");
    let mounting = ["/usr/bin/unshare", "--map-root-user", "--mount", "/bin/sh", "-c", &script, source];
    // Only the mount needs root. Drover runs as the test's own user again.
    let user = format!("--map-user={}", owner.uid());
    let group = format!("--map-group={}", owner.gid());
    let as_user = ["/usr/bin/unshare", user.as_str(), group.as_str()];
    let mut launcher: Vec<_> = mounting.into_iter().chain(as_user).map(str::to_owned).collect();
    launcher.append(&mut drover.launcher);
    drover.launcher = launcher;
}
