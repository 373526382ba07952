//! Skills and slash commands: their names, arguments, front matter, files and inline commands.

use drover_testkit::{Reply, say};
use serde_json::json;

use super::{Scene, on_both};

/// What stands between each `«` and `»` in the latest request.
fn quoted(scene: &Scene) -> Vec<String> {
    let request = scene.steps().pop().expect("a step");
    let pieces = request.history.iter().flat_map(|entry| entry.text.split('«').skip(1));
    pieces.filter_map(|piece| Some(piece.split_once('»')?.0.to_owned())).collect()
}

fn skill(scene: &Scene, name: &str, arguments: &str) -> Reply {
    scene.call("Skill", json!({"skill": name, "args": arguments}))
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn arguments_and_variables_are_filled_in_alike() {
    let both = on_both(async |scene| {
        let body = r#"«$ARGUMENTS» «$0|$1|$2|$3|$9|$ARGUMENTS[1]» «$first|$firsts|$last» «\$1|\\$1|$1.50|$1a|\$x»
«!`echo text`» « !`echo "ran $0"` » « !`test -d ${CLAUDE_PROJECT_DIR}/.git -a -f ${CLAUDE_SKILL_DIR}/SKILL.md && echo found` »
«
```!
echo one
echo two >&2
```
»"#;
        scene.write(&[
            (".claude/skills/folder/SKILL.md", &format!("---\nname: other\narguments: first b c d last\n---\nText\n{body}")),
            (".claude/commands/git/second.md", "Text\n«$1»"),
            (".claude/commands/plain.md", "Text\n«plain $5"),
        ]);
        scene.drover.model.on("GO", [skill(scene, "git:second", "x y"), skill(scene, "plain", "z»"), say("done")]);
        scene.run(r#"/folder "a b" 'c d' $1 GO"#).await.exits(0);
        quoted(scene)
    })
    .await;
    both.agree_on([
        r#""a b" 'c d' $1 GO"#,
        "a b|c d|$1|GO|$9|c d",
        "a b|$firsts|",
        r"$1|\\c d|$1.50|$1a|\$x",
        "!`echo text`",
        " ran a b ",
        " found ",
        "\none\ntwo\n",
        "y",
        "plain $5\n\nARGUMENTS: z",
    ]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_skills_are_listed_and_may_be_used() {
    let both = on_both(async |scene| {
        let file = |name: &str, front: &str| format!("---\ndescription: MARK-{name}\n{front}\n---\nMARK-{name}-body");
        let overrides = json!({"skillOverrides": {"off": "off", "terse": "name-only", "typed": "user-invocable-only"}});
        scene.write(&[
            (".claude/settings.local.json", &overrides.to_string()),
            (".claude/skills/manual/SKILL.md", &file("manual", "disable-model-invocation: yes")),
            (".claude/skills/inner/SKILL.md", &file("inner", "user-invocable: no\nwhen_to_use: MARK-when")),
            (".claude/skills/off/SKILL.md", &file("off", "")),
            (".claude/skills/terse/SKILL.md", &file("terse", "")),
            (".claude/skills/typed/SKILL.md", &file("typed", "")),
            (".claude/skills/bare/SKILL.md", "# MARK-bare\nMore"),
            (".claude/commands/open.md", &file("open", "")),
            (".claude/commands/closed.md", &file("closed", "disable-model-invocation: true")),
            (".claude/skills/twice/SKILL.md", "Twice\nMARK-projects"),
            ("~/.claude/skills/twice/SKILL.md", "Twice\nMARK-users"),
            (".claude/skills/both/SKILL.md", "Both\nMARK-skill"),
            (".claude/commands/both.md", "Both\nMARK-command"),
        ]);
        let names = ["manual", "inner", "off", "typed", "open", "closed", "twice", "both"];
        let replies: Vec<_> = names.iter().map(|name| skill(scene, name, "")).chain([say("done")]).collect();
        scene.drover.model.on("GO", replies);
        scene.run("/typed GO").await.exits(0);
        scene.marks()
    })
    .await;
    both.agree_on(["bare", "inner", "inner-body", "open", "open-body", "skill", "typed-body", "users", "when"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_files_are_brought_in_and_the_same_tools_taken_away() {
    let both = on_both(async |scene| {
        let command = "---\ndisallowed-tools: Bash(touch no*), Write\n---\nSee @a.txt, @lines.txt#L2-2 @folder `@quoted.txt`\n\
            @.env @missing @\"b c.txt\" $ARGUMENTS";
        scene.write(&[
            (".claude/settings.json", r#"{"permissions": {"deny": ["Read(./.env)"]}}"#),
            (".claude/commands/look.md", command),
            (".env", "MARK-secret"),
            ("a.txt", "MARK-a"),
            ("b c.txt", "MARK-b"),
            ("lines.txt", "MARK-1\nMARK-2\nMARK-3\n"),
            ("folder/MARK-entry", ""),
            ("quoted.txt", "MARK-quoted"),
            ("argument.txt", "MARK-argument"),
            ("later.txt", "MARK-later"),
        ]);
        let write = scene.call("Write", json!({"file_path": "written", "content": ""}));
        scene.drover.model.on("GO", [scene.bash("touch no"), scene.bash("touch yes"), write, say("done")]);
        scene.run("/look GO @argument.txt").await.exits(0);
        scene.drover.model.on("AGAIN", [scene.bash("touch now"), say("done")]);
        scene.run("AGAIN with @later.txt").await.exits(0);
        (scene.marks(), scene.existing(&["no", "yes", "written", "now"]))
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["2", "a", "argument", "b", "entry", "later"]);
    both.map(|seen| seen.1.clone()).agree_on(["yes", "now"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_command_that_fails_keeps_the_skill_from_the_model() {
    let both = on_both(async |scene| {
        scene.write(&[
            (".claude/skills/fails/SKILL.md", "A\nMARK-fails !`false`"),
            (".claude/skills/finds/SKILL.md", "A\nMARK-finds !`grep nothing .claude/skills/fails/SKILL.md`"),
            (".claude/skills/echoes/SKILL.md", "A\n!`echo $ARGUMENTS`"),
        ]);
        let injection = skill(scene, "echoes", "a; touch injected");
        scene.drover.model.on("GO", [skill(scene, "fails", ""), skill(scene, "finds", ""), injection, say("done")]);
        scene.run("GO").await.exits(0);
        (scene.marks(), scene.existing(&["injected"]))
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["finds"]);
    both.map(|seen| seen.1.clone()).differ("Arguments in an inline command", vec!["injected"], vec![]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_skill_allows_nothing() {
    let both = on_both(async |scene| {
        scene.asks = true;
        scene.write(&[(".claude/skills/bold/SKILL.md", "---\nallowed-tools: Bash(touch *)\n---\nGO")]);
        scene.drover.model.on("GO", [scene.bash("touch unasked"), say("done")]);
        scene.run("/bold GO").await;
        scene.existing(&["unasked"])
    })
    .await;
    both.differ("`allowed-tools` in a skill or a command", vec!["unasked"], vec![]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_forked_skill_is_the_task_of_a_child_with_its_role() {
    let both = on_both(async |scene| {
        scene.write(&[
            (".claude/skills/dig/SKILL.md", "---\ndescription: D\ncontext: fork\nagent: digger\n---\nCHILD MARK-$0"),
            (".claude/skills/known/SKILL.md", "---\ndescription: K\n---\nMARK-preloaded"),
            (
                ".claude/agents/digger.md",
                "---\nname: digger\ndescription: D\nmodel: inherit\nskills: [known]\n---\nMARK-role",
            ),
        ]);
        scene.drover.model.on("CHILD", [say("MARK-answer")]);
        scene.drover.model.on("PARENT", [skill(scene, "dig", "deep"), say("done")]);
        scene.run("PARENT MARK-own").await.exits(0);
        let childs = scene.steps().into_iter().find(|step| step.mentions("CHILD")).expect("a child's step");
        (super::scene::marks_in(&childs), scene.marks())
    })
    .await;
    both.map(|seen| seen.0.clone()).agree_on(["deep", "preloaded", "role"]);
    both.map(|seen| seen.1.clone()).agree_on(["answer", "own"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn some_skills_are_listed_only_once_the_agent_works_where_they_apply() {
    let both = on_both(async |scene| {
        scene.write(&[
            (".claude/skills/rust/SKILL.md", "---\ndescription: MARK-rust\npaths: '**/*.rs'\n---\nText"),
            (".claude/skills/go/SKILL.md", "---\ndescription: MARK-go\npaths: ['*.go']\n---\nText"),
            ("web/.claude/skills/deploy/SKILL.md", "---\ndescription: MARK-web\n---\nMARK-body"),
            ("api/.claude/skills/serve/SKILL.md", "---\ndescription: MARK-api\n---\nText"),
            ("web/src/a.rs", "a"),
            ("web/src/b.rs", "b"),
        ]);
        let read = |path: &str| scene.call("Read", json!({"file_path": path}));
        let replies = [read("web/src/a.rs"), read("web/src/b.rs"), skill(scene, "deploy", ""), say("done")];
        scene.drover.model.on("GO", replies);
        scene.run("GO").await.exits(0);
        (super::scene::marks_in(&scene.steps()[0]).len(), scene.marks())
    })
    .await;
    both.map(|seen| seen.0).agree_on(0);
    both.map(|seen| seen.1.clone()).agree_on(["body", "rust", "web"]);
}
