//! A command's *prelude*: lines that its shell runs first, such as those that export variables.
//!
//! They come in a variable, since they may hold secrets, and any process can read a command line.

use std::collections::BTreeMap;

/// The variable with a prelude for any command.
pub const PRELUDE: &str = "DROVER_PRELUDE";
/// The variable with a prelude that is dropped unless the command runs in a sandbox.
pub const SANDBOXED_PRELUDE: &str = "DROVER_SANDBOXED_PRELUDE";

/// Joins the preludes in `env` that may run, and makes `script` begin with them. It keeps the numbers of its lines.
pub(crate) fn add_to_script(script: &mut String, env: &mut BTreeMap<String, String>, is_sandboxed: bool) {
    let sandboxed = env.remove(SANDBOXED_PRELUDE).filter(|_| is_sandboxed);
    let prelude: String = env.remove(PRELUDE).into_iter().chain(sandboxed).collect();
    if !prelude.is_empty() {
        env.insert(PRELUDE.to_owned(), prelude);
        // With `command`, a syntax error does not end the shell. Stdin and stdout may be an agent's line to Drover.
        *script = format!("command eval \"unset {PRELUDE}; ${PRELUDE}\" </dev/null >/dev/null; {script}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(is_sandboxed: bool) -> String {
        let preludes = [(PRELUDE, "export A='a b'; echo noise\n"), (SANDBOXED_PRELUDE, "export B=b\nif broken\n")];
        let mut env = preludes.map(|(name, script)| (name.to_owned(), script.to_owned())).into();
        let mut script = format!("echo \"$A,$B,${PRELUDE}${SANDBOXED_PRELUDE}\"");
        add_to_script(&mut script, &mut env, is_sandboxed);
        let ran = std::process::Command::new("/bin/sh").args(["-c", &script]).env_clear().envs(env).output().unwrap();
        String::from_utf8(ran.stdout).unwrap()
    }

    #[test]
    fn a_sandboxed_prelude_runs_only_in_a_sandbox() {
        assert_eq!([output(true), output(false)], ["a b,b,\n", "a b,,\n"]);
    }
}
