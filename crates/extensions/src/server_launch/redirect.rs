//! Starts `npx`, `python -m`, `uv run` and `tsx` in the folder that their code may come from, and moves only the server
//! itself to the folder that it is to work in.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use drover_mcp::Program;

/// The variable that names the folder to move to.
const TARGET: &str = "DROVER_MCP_CWD";

/// What `python -c` runs in place of `-m`. The first entry of `sys.path` would otherwise follow the working folder.
const RUN_MODULE: &str = "import os, runpy, sys
sys.path[:] = map(os.path.abspath, sys.path)
os.chdir(os.environ.pop('DROVER_MCP_CWD'))
runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)";

/// The shell in which `npx` runs the package's program. It runs install scripts in it too, and those must not move.
const NPX_SHELL: &str = r#"#!/bin/sh
if [ "$npm_lifecycle_event" = npx ]; then
    cd "$DROVER_MCP_CWD" || exit
    unset DROVER_MCP_CWD npm_config_script_shell
fi
exec /bin/sh "$@"
"#;

/// What `uv run` runs in place of its command, which follows as the arguments.
const MOVE_AND_RUN: &str = r#"cd "$DROVER_MCP_CWD" && unset DROVER_MCP_CWD && exec "$@""#;

/// The module that Node imports after `tsx` has read its settings, and before the script. A child process or a worker
/// imports it again, and must stay where it is.
const MOVE_NODE: &str = "data:text/javascript,const to=process.env.DROVER_MCP_CWD;\
delete process.env.DROVER_MCP_CWD;if(to)process.chdir(to)";

/// `start` is the index of the command that `uv run` runs.
pub(super) fn uv_run(program: &mut Program, start: usize, target: &Path) {
    let mut before = vec!["/bin/sh", "-c", MOVE_AND_RUN, "sh"];
    if program.words[start].ends_with(".py") {
        before.push("python");
    }
    program.words.splice(start..start, before.into_iter().map(str::to_owned));
    program.variables.insert(TARGET.to_owned(), target.display().to_string());
}

/// `script` is the index of the script that `tsx` runs.
pub(super) fn tsx(program: &mut Program, script: usize, target: &Path) {
    program.words.splice(script..script, ["--import".to_owned(), MOVE_NODE.to_owned()]);
    program.variables.insert(TARGET.to_owned(), target.display().to_string());
}

/// `flag` is the index of `-m` among the program's words.
pub(super) fn python_module(program: &mut Program, flag: usize, target: &Path) {
    program.words.splice(flag..=flag, ["-c".to_owned(), RUN_MODULE.to_owned()]);
    program.variables.insert(TARGET.to_owned(), target.display().to_string());
}

/// `home` is Drover's, where no sandboxed command can change the shell.
pub(super) fn npx(program: &mut Program, home: &Path, target: &Path) -> Result<(), String> {
    let shell = npx_shell(home).map_err(|error| format!("cannot write to {}: {error}", home.display()))?;
    program.variables.insert("npm_config_script_shell".to_owned(), shell.display().to_string());
    program.variables.insert(TARGET.to_owned(), target.display().to_string());
    Ok(())
}

fn npx_shell(home: &Path) -> std::io::Result<PathBuf> {
    let path = home.join("npx-shell");
    if !fs::read(&path).is_ok_and(|text| text == NPX_SHELL.as_bytes()) {
        let mut draft = tempfile::NamedTempFile::new_in(home)?;
        draft.write_all(NPX_SHELL.as_bytes())?;
        draft.as_file().set_permissions(fs::Permissions::from_mode(0o700))?;
        draft.persist(&path)?;
    }
    Ok(path)
}
