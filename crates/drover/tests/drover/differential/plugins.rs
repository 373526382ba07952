//! Plugins: which parts a marketplace's entry and a manifest give, and what becomes of those that settings enable.

use drover_testkit::{Process, say};
use serde_json::{Value, json};

use super::{Scene, Side, on_both};

/// Writes the marketplace `team` in the home. Each file that has no content is a skill, or a role, whose description
/// is a mark.
fn write_marketplace(scene: &Scene, entries: Value, files: &[(&str, &str)]) {
    let catalog =
        json!({"name": "team", "owner": {"name": "Tester"}, "metadata": {"pluginRoot": "./all"}, "plugins": entries});
    scene.write(&[("~/market/.claude-plugin/marketplace.json", &catalog.to_string())]);
    for (path, content) in files {
        let name = path.trim_end_matches("/SKILL.md").trim_end_matches(".md").rsplit('/').next().expect("a name");
        let described = format!("---\nname: {name}\ndescription: MARK-{name}\n---\nText\n");
        scene.write(&[(&format!("~/market/{path}"), if content.is_empty() { &described } else { content })]);
    }
}

/// Installs plugins of that marketplace, each side in its own way.
async fn install(scene: &mut Scene, names: &[&str]) {
    let market = format!("{}/market", scene.drover.env["HOME"]);
    if scene.side == Side::Drover {
        scene.drover.start().await;
        for name in names {
            scene.drover.cli(&["plugins", "add", &format!("{name}@{market}"), "--yes"]).await.exits(0);
        }
        return;
    }
    let claude = async |arguments: &[&str]| {
        let mut command = scene.claude();
        command.arg("plugin").args(arguments);
        let mut process = Process::piped(command);
        process.close_input();
        process.finish().await.exits(0)
    };
    claude(&["marketplace", "add", &market]).await;
    for name in names {
        claude(&["install", &format!("{name}@team")]).await;
    }
}

fn adds_context(mark: &str) -> Value {
    let said =
        json!({"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": format!("MARK-{mark}")}});
    json!({"PostToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": format!("echo '{said}'")}]}]})
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn entries_and_manifests_give_the_same_parts() {
    let seen = on_both(async |scene| {
        let entries = json!([
            {"name": "picked", "source": "./", "strict": false, "skills": ["./skills/chosen"], "hooks": adds_context("entry-hook")},
            {"name": "other", "source": "./", "strict": false, "skills": ["./skills/of-other"]},
            {"name": "kit", "source": "kit", "skills": ["./extra/by-entry"], "hooks": adds_context("replacing-hook")},
            {"name": "single", "source": "./all/single"},
        ]);
        let manifest = json!({"name": "kit", "skills": "./more", "agents": ["./roles/named-role.md"], "dependencies": ["single"]});
        let hooks = json!({"hooks": adds_context("replaced-hook")});
        write_marketplace(scene, entries, &[
            ("skills/chosen/SKILL.md", ""),
            ("skills/of-other/SKILL.md", ""),
            ("all/kit/.claude-plugin/plugin.json", &manifest.to_string()),
            ("all/kit/hooks/hooks.json", &hooks.to_string()),
            ("all/kit/skills/usual/SKILL.md", ""),
            ("all/kit/more/by-manifest/SKILL.md", ""),
            ("all/kit/extra/by-entry/SKILL.md", ""),
            ("all/kit/roles/named-role.md", ""),
            ("all/kit/agents/replaced-role.md", ""),
            ("all/kit/bin/kit-tool", "#!/bin/sh\necho MARK-program\n"),
            ("all/single/SKILL.md", ""),
        ]);
        install(scene, &["picked", "kit"]).await;
        scene.drover.model.on("go", [scene.bash("kit-tool"), say("done")]);
        scene.run("go").await.exits(0);
        let mut marks = scene.marks();
        // Claude Code describes roles in a tool's declaration, or in a message.
        let request = format!("{:?}", scene.steps().last());
        marks.retain(|mark| !mark.ends_with("-role"));
        marks.extend(["named-role", "replaced-role"].map(String::from).into_iter().filter(|role| request.contains(role)));
        marks
    })
    .await;
    seen.agree_on([
        "by-entry",
        "by-manifest",
        "chosen",
        "entry-hook",
        "program",
        "replacing-hook",
        "single",
        "usual",
        "named-role",
    ]);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn named_commands_and_options_are_filled_in_alike() {
    let seen = on_both(async |scene| {
        let option =
            |default: &str| json!({"type": "string", "title": "Title", "description": "Text", "default": default});
        let manifest = json!({
            "name": "kit",
            "userConfig": {"tone": option("MARK-default"), "topic": option("MARK-overridden")},
            "commands": {"inline": {"content": "MARK-inline $ARGUMENTS"}, "renamed": {"source": "./texts/file.md"}},
        });
        write_marketplace(
            scene,
            json!([{"name": "kit", "source": "./kit"}]),
            &[
                ("kit/.claude-plugin/plugin.json", &manifest.to_string()),
                (
                    "kit/texts/file.md",
                    "---\ndescription: Text\n---\nMARK-file ${user_config.tone} ${user_config.topic}",
                ),
            ],
        );
        let settings = json!({"pluginConfigs": {"kit@team": {"options": {"topic": "MARK-set"}}}});
        scene.write(&[("~/.claude/settings.json", &settings.to_string())]);
        install(scene, &["kit"]).await;
        scene.drover.model.on("MARK-inline", [say("one")]);
        scene.drover.model.on("MARK-file", [say("two")]);
        scene.run("/kit:inline MARK-argument").await.exits(0);
        scene.run("/kit:renamed").await.exits(0);
        let mut marks = scene.marks();
        marks.dedup();
        marks
    })
    .await;
    seen.agree_on(["argument", "default", "file", "inline", "set"]);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_repository_cannot_turn_a_plugin_off() {
    let seen = on_both(async |scene| {
        write_marketplace(scene, json!([{"name": "kit", "source": "./kit"}]), &[("kit/skills/usual/SKILL.md", "")]);
        install(scene, &["kit"]).await;
        scene.write(&[(".claude/settings.json", r#"{"enabledPlugins": {"kit@team": false}}"#)]);
        scene.drover.model.on("go", [say("done")]);
        scene.run("go").await.exits(0);
        scene.marks()
    })
    .await;
    seen.differ("A plugin in `enabledPlugins`", vec![], vec!["usual"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_plugin_that_is_only_a_hook_for_the_start_speaks_to_the_model() {
    let both = on_both(async |scene| {
        let hook = json!({"type": "command", "command": "sh \"${CLAUDE_PLUGIN_ROOT}/hooks/start.sh\""});
        let hooks = json!({"hooks": {"SessionStart": [{"matcher": "startup|clear|compact", "hooks": [hook]}]}});
        let said =
            json!({"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": "MARK-greeted"}});
        let files = [
            ("all/greeter/.claude-plugin/plugin.json", r#"{"name": "greeter"}"#),
            ("all/greeter/hooks/hooks.json", &hooks.to_string()),
            ("all/greeter/hooks/start.sh", &format!("echo '{said}'\n")),
        ];
        write_marketplace(scene, json!([{"name": "greeter", "source": "./all/greeter"}]), &files);
        install(scene, &["greeter"]).await;
        scene.drover.model.on("GO", [say("done")]);
        scene.run("GO").await.exits(0);
        scene.marks()
    })
    .await;
    both.agree_on(["greeted"]);
}
