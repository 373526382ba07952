//! The sandbox, with each mechanism.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
};

use drover_testkit::{Drover, PROVIDER_KEY, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, beside, by_hand, program, repository, test_path},
    shell, started, text,
};

#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Namespaces,
    /// The same, for a user who is not root.
    Unprivileged,
    Bubblewrap,
    Landlock,
    /// Bubblewrap is installed, and no namespace can be made, as in many containers.
    NoNamespaces,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Local,
    OverSsh,
}

impl Setting {
    fn mounts(self) -> bool {
        !matches!(self, Self::Landlock | Self::NoNamespaces)
    }

    async fn start(self, place: Place) -> Drover {
        let mut drover = installed().await;
        let (forced, reported) = match self {
            Self::Namespaces | Self::Unprivileged => ("auto", "ok      sandbox   namespaces"),
            Self::Bubblewrap => ("bubblewrap", "warning sandbox   bubblewrap: commands cannot write in /tmp"),
            Self::Landlock => ("landlock", "warning sandbox   landlock: commands cannot write in /tmp"),
            Self::NoNamespaces => ("auto", "for the full sandbox: sudo sysctl -w user.max_user_namespaces="),
        };
        drover.configure(&format!("sandbox = {{ mechanism = \"{forced}\", bubblewrap = {:?} }}", program("bwrap")), "");
        if place == Place::OverSsh {
            let machine = Machine::by_ssh_as_ordinary_user(&mut drover).await;
            drover.env.insert("PATH".into(), test_path());
            drover.start().await;
            drover.post("/environments", machine.declaration).await;
            drover.environment = Some("box".into());
            drover.cli(&["env", "test", "box"]).await.prints(if forced == "auto" { "namespaces" } else { forced });
            return drover;
        }
        drover.env.insert("PATH".into(), test_path());
        let forbid = "for kind in user mnt net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec \"$@\"";
        let launcher: &[&str] = match self {
            Self::Unprivileged | Self::Bubblewrap | Self::Landlock => {
                &["/usr/bin/unshare", "--map-user=1000", "--map-group=1000"]
            }
            Self::NoNamespaces => &["/usr/bin/unshare", "--map-root-user", "sh", "-c", forbid, "-"],
            Self::Namespaces => &[],
        };
        drover.launcher = launcher.iter().map(|word| (*word).into()).collect();
        drover.start().await;
        drover.cli(&["doctor"]).await.prints(reported);
        drover
    }
}

macro_rules! with_each {
    ($place:ident, $($module:ident: $setting:ident),*) => {$(
        mod $module {
            #[tokio::test]
            #[ignore = "needs bubblewrap, which scripts/test installs"]
            async fn a_command_is_contained() {
                super::a_command_is_contained(super::Setting::$setting, super::Place::$place).await;
            }

            #[tokio::test]
            #[ignore = "needs bubblewrap, npm and pytest, which scripts/test installs"]
            async fn ordinary_work_just_works() {
                super::ordinary_work_just_works(super::Setting::$setting, super::Place::$place).await;
            }

            #[tokio::test]
            #[ignore = "needs bubblewrap, which scripts/test installs"]
            async fn more_is_granted_for_one_turn() {
                super::more_is_granted_for_one_turn(super::Setting::$setting, super::Place::$place).await;
            }

            #[tokio::test]
            #[ignore = "needs bubblewrap, which scripts/test installs"]
            async fn a_command_opens_its_own_terminal() {
                super::a_command_opens_its_own_terminal(super::Setting::$setting, super::Place::$place).await;
            }
        }
    )*};
}

with_each!(OverSsh, namespaces_over_ssh: Unprivileged, bubblewrap_over_ssh: Bubblewrap, landlock_over_ssh: Landlock);
with_each!(Local, namespaces: Namespaces, bubblewrap: Bubblewrap, unprivileged: Unprivileged, landlock: Landlock, no_namespaces: NoNamespaces);

/// Runs each script in one new session of the default mode, and asserts whether it succeeds.
pub async fn expect(drover: &Drover, fields: Value, scripts: &[(bool, &str)]) -> Vec<String> {
    let calls: Vec<_> = scripts.iter().map(|(_, script)| ("shell", json!({"command": script}))).collect();
    let mut fields = fields;
    fields["mode"].take();
    let done = drover.calls(fields, &calls).await;
    for ((succeeds, script), result) in scripts.iter().zip(&done) {
        assert_eq!(result["outcome"], if *succeeds { "ok" } else { "error" }, "{script}: {}", result["output"]);
    }
    done.iter().map(|result| text(&result["output"]).to_owned()).collect()
}

pub fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c 'from socket import *; {code}'")
}

async fn a_command_opens_its_own_terminal(setting: Setting, place: Place) {
    let drover = setting.start(place).await;
    let input = json!({"command": "test -t 0 && echo BY-NAME > /dev/tty", "pty": true, "background": true});
    drover.model.on("TERMINAL", [call("shell", input), say("waits"), say("done")]);
    let session = drover.begin_with("TERMINAL", json!({"mode": "auto"})).await;
    drover.finish(&session).await;
    assert_eq!(drover.events(&session, "command.finished").await[0]["outcome"], "ok");
}

async fn a_command_is_contained(setting: Setting, place: Place) {
    let drover = setting.start(place).await;
    repository(&drover);
    by_hand(
        &drover,
        "mkdir ~/.ssh ~/keys .drover; echo s > ~/.ssh/id; echo s > ~/keys/aws; ln -s keys ~/.aws; echo s > ~/.netrc; echo open > ~/notes",
    );
    drover.write(
        "../home/.m2/settings.xml",
        "<settings><servers><server><password>HUSH</password></server></servers></settings>",
    );
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").expect("a port"), UdpSocket::bind("127.0.0.1:0").expect("a port"));
    let _unix = UnixListener::bind(drover.work.join("socket")).expect("a socket");
    let [tcp_port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|address| address.expect("an address").port());
    let server = drover.server_id().expect("a server");
    let has_private_home = matches!(setting, Setting::Namespaces | Setting::Unprivileged);
    let said = expect(
        &drover,
        json!({}),
        &[
            (true, "echo in > inside && echo t > $TMPDIR/t && cat ~/notes && mktemp && echo $TMPDIR > temp"),
            (true, "cat $TMPDIR/t && echo x > /dev/null && echo x > /dev/stderr && cat <(echo x)"),
            (true, "grep -c '^Cap\\(Eff\\|Prm\\):.0*$' /proc/self/status | grep 2"),
            (false, "echo x > ../outside"),
            // The default sandbox takes this write, and one more below, into its private home.
            (has_private_home, "ln -s ~/notes link; echo x > link"),
            (false, "ln ~/notes hard && echo x > hard"),
            (has_private_home, "truncate -s 0 ~/notes"),
            (false, "cat ~/.ssh/id"),
            (false, "cat ~/keys/aws"),
            (false, "grep s ~/.netrc"),
            (false, "cat ~/.drover/token"),
            (false, &format!("cat /proc/{server}/environ")),
            (false, &format!("kill -0 {server}")),
            (false, &format!("env | grep {PROVIDER_KEY}")),
            (false, &python(&format!("create_connection((\"127.0.0.1\", {tcp_port}))"))),
            (false, &python("socket(AF_UNIX).connect(\"socket\")")),
            (
                true,
                &(python(&format!("socket(type=SOCK_DGRAM).sendto(b\"x\", (\"127.0.0.1\", {udp_port}))")) + " || true"),
            ),
            (!setting.mounts(), "echo x > .git/hooks/pre-commit"),
            (!setting.mounts(), "echo >> .git/config"),
            (true, "git config core.fsmonitor x"),
            (false, "git config core.fsmonitor"),
            (true, "git branch -q --track topic main && git config branch.topic.merge"),
            (true, "git config branch.topic.merge"),
            (!setting.mounts(), "mv .git .other"),
            (!setting.mounts(), "touch .drover/config.toml"),
            (false, "grep HUSH ~/.m2/settings.xml"),
        ],
    )
    .await;
    assert_holds(&said[3], "call shell again with `network`, `read`, `write` or `outside`");
    assert_holds(&said[14], "There is no network");
    udp.set_nonblocking(true).expect("a socket");
    assert!(udp.recv(&mut [0]).is_err());
    assert_eq!(by_hand(&drover, "cat inside ~/notes; ls .. | grep outside || true"), "in\nopen");

    let serve = "/usr/bin/python3 -m http.server 8123 >/dev/null 2>&1 & until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.02; done";
    if setting != Setting::NoNamespaces {
        expect(&drover, json!({}), &[(true, serve), (true, ": </dev/tcp/127.0.0.1/8123")]).await;
    }
    expect(&drover, json!({}), &[(false, ": </dev/tcp/127.0.0.1/8123"), (false, "cat $(cat temp)/t")]).await;
}

async fn ordinary_work_just_works(setting: Setting, place: Place) {
    let drover = setting.start(place).await;
    drover.write(".gitignore", "target\nnode_modules\n");
    drover.write("Cargo.toml", "[package]\nname = \"demo\"\nedition = \"2024\"\n");
    drover.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    drover.write("package.json", r#"{"scripts": {"test": "node -e 'require(\"helper\")'"}}"#);
    drover.write("helper/package.json", r#"{"name": "helper", "version": "1.0.0"}"#);
    drover.write("helper/index.js", "");
    drover.write("test_demo.py", "def test_writes(tmp_path):\n    assert (tmp_path / 'a').write_text('a') == 1\n");
    repository(&drover);
    let git = "git checkout -qb topic$RANDOM && echo x >> a.txt && git stash -q && git stash pop -q && git commit -qam more && git gc -q";
    expect(
        &drover,
        json!({}),
        &[
            (true, git),
            (true, "cargo test --lib -q"),
            (true, "npm pack -s ./helper && npm install --offline --no-audit helper-1.0.0.tgz && npm test"),
            (true, "pytest -q"),
        ],
    )
    .await;
    assert_eq!(by_hand(&drover, "ls -A ~ | grep -v -e .drover -e .gitconfig || true"), "");

    by_hand(&drover, "git worktree add -q ../tree");
    let tree = json!({"cwd": beside(&drover, "tree")});
    expect(
        &drover,
        tree,
        &[(true, git), (false, "echo >> ../work/a.txt"), (!setting.mounts(), "touch ../work/.git/hooks/x")],
    )
    .await;
    expect(&drover, json!({"worktree": true}), &[(true, git), (true, "pytest -q"), (false, "cat ~/.drover/token")])
        .await;
}

async fn more_is_granted_for_one_turn(setting: Setting, place: Place) {
    let drover = setting.start(place).await;
    let (listener, extra) = (TcpListener::bind("127.0.0.1:0").expect("a port"), beside(&drover, "extra"));
    let both = format!(
        ": </dev/tcp/127.0.0.1/{} && echo x >> ../extra/file",
        listener.local_addr().expect("an address").port()
    );
    let asking = call("shell", json!({"command": both, "network": true, "write": ["../extra"]}));
    let outside = call("shell", json!({"command": "echo x >> ../out", "outside": true}));
    let still = shell("cat ~/.drover/token || echo x >> ../out");
    drover.model.on(
        "MARK",
        [asking, shell(&both), outside, still, say("one"), shell(&both), shell("touch ../extra/late"), say("two")],
    );
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked["title"], &format!("allow the network and writing {} for this turn", extra.display()));
    drover.allow(&asked).await;
    let asked = drover.pending().await;
    assert_holds(&asked["title"], "with no sandbox");
    drover.allow(&asked).await;
    drover.finish(&session).await;
    drover.message(&session, "again").await;
    drover.finish_turn(&session, 2).await;
    let outcomes: Vec<_> =
        drover.events(&session, "tool.finished").await.iter().map(|done| done["outcome"] == "ok").collect();
    assert_eq!(outcomes, [true, true, true, false, false, false]);
    assert_eq!(by_hand(&drover, "cat ../extra/* ../out"), "x\nx\nx");
}

#[tokio::test]
async fn file_tools_keep_to_the_same_bounds_wherever_a_link_leads() {
    let drover = started().await;
    repository(&drover);
    by_hand(
        &drover,
        "mkdir ~/.ssh; echo needle > ~/.ssh/id; echo needle > ~/notes; ln -s ~/.ssh keys; ln -s ~/notes notes; ln -s ~/.drover own",
    );
    let calls = [
        ("read", json!({"path": "own/token"})),
        ("read", json!({"path": "notes"})),
        ("grep", json!({"pattern": "needle|drv", "path": "~"})),
        ("shell", json!({"command": "true", "write": ["own"]})),
    ];
    let done = drover.calls(json!({"mode": "auto"}), &calls).await;
    assert_eq!([&done[0]["outcome"], &done[1]["outcome"], &done[3]["outcome"]], ["denied", "ok", "denied"]);
    assert_eq!(done[2]["output"], format!("{}/notes:1:needle\n", drover.env["HOME"]));

    let write = |path: &str| call("write", json!({"path": path, "content": "x"}));
    let asking =
        [call("read", json!({"path": "keys/id"})), write("notes"), write(".git/hooks/x"), write(".drover/config.toml")];
    drover.model.on("MARK", asking.into_iter().chain([say("done")]));
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    for place in ["/.ssh/id", "/home/notes", "/.git/hooks/x", "/.drover/config.toml"] {
        let asked = drover.pending().await;
        assert_holds(&asked["body"], place);
        drover.resolve(&asked, json!({"decision": "deny"})).await;
    }
    drover.finish(&session).await;
    assert_eq!(fs::read_to_string(drover.work.join("notes")).unwrap(), "needle\n");
}

#[tokio::test]
async fn with_no_sandbox_commands_ask_and_the_doctor_says_so() {
    let drover = started().await;
    drover.configure("sandbox.mechanism = \"none\"", "");
    drover
        .cli(&["doctor"])
        .await
        .exits(0)
        .prints("warning sandbox   none: sandbox.mechanism is none; so commands need approval");
    drover.model.on("MARK", [call("write", json!({"path": "a", "content": ""})), shell("ls"), say("done")]);
    drover.cli(&["run", "MARK"]).await.exits(3).says("with no sandbox");
    assert!(drover.work.join("a").exists());
}
