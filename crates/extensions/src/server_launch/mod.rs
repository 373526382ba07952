//! Turns an MCP server's declaration into what can be started for one session.
//!
//! A program has two folders. It *works* in the session's folder. Its *code* comes from the folder of its declaration: the
//! user's home, the plugin's folder, or the user's checkout of the project. It never comes from a worktree. A program
//! for which the two cannot be kept apart works in the folder of its code. So does one that Drover does not recognise,
//! until the project is trusted.

mod command_line;
mod program_files;
mod redirect;
mod runners;
mod self_contained;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_config::{KeySource, McpServer, Settings};
use drover_mcp::{OAuth, Program, ServerSpec, Transport};
use drover_protocol::Variables;

use self::{
    command_line::{Analysis, Lookup},
    self_contained::{Files, is_self_contained},
};
use crate::launcher::{DeclaredServer, Launcher, Origin};

/// The `source` of the user's own servers, and that of the servers which a client has given to a session.
pub(crate) const SETTINGS: &str = "settings";
pub(crate) const SESSION: &str = "session";

const PROJECT_DIR: &str = "CLAUDE_PROJECT_DIR";
/// The variables that list the places where programs look for code.
const SEARCH_PATHS: [&str; 7] =
    ["PATH", "PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH", "LD_LIBRARY_PATH"];

/// A session's folder on the machine of Drover's server.
#[derive(Clone)]
pub(crate) struct SessionFolder {
    pub cwd: PathBuf,
    /// The same folder in the user's checkout. It differs only in one of Drover's worktrees.
    pub in_checkout: PathBuf,
}

/// A server as it would be started for one session.
pub(crate) struct Launch {
    pub spec: ServerSpec,
    /// The session's folder, unless the server is the same for all folders.
    pub folder: Option<PathBuf>,
    pub code: Code,
}

/// Where a server's code comes from.
#[derive(Default)]
pub(crate) struct Code {
    /// It comes from the project, although the server is not declared for that project.
    pub is_borrowed_from_project: bool,
    /// It may come from the project, so the program needs that to be trusted.
    pub needs_trust: Option<NeedsTrust>,
    /// The folder of its code, if the program has to work there instead of in the session's folder.
    pub works_elsewhere: Option<PathBuf>,
    /// Whether its command names that folder, as `uv run --directory` does.
    pub moves_itself: bool,
    /// The scripts that it runs.
    pub scripts: Vec<PathBuf>,
    /// Its command line or its helper's, and the folder in which that looks for code.
    pub command_line: Option<(String, PathBuf)>,
}

/// What a program may do only in a trusted project.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NeedsTrust {
    ToStart,
    /// Until then it works in the folder of its declaration.
    ToWorkThere,
}

/// Works out one [`Launch`].
pub(crate) struct Planner<'a> {
    pub launcher: &'a Launcher,
    pub settings: Arc<Settings>,
    /// Drover's home.
    pub home: &'a Path,
    pub declared: &'a DeclaredServer,
    /// Whether the server is declared for this project, so that the folder of its declaration is the project's.
    pub belongs_to_project: bool,
    pub is_project_trusted: bool,
    /// It is `None` if there is no session, or if that works on another machine.
    pub folder: Option<&'a SessionFolder>,
}

impl Planner<'_> {
    pub fn plan(&self) -> Launch {
        let planned = self.declared.server.clone().and_then(|server| match &server.url {
            Some(_) => self.address(&server),
            None => self.program(&server),
        });
        let (transport, code) = planned.unwrap_or_else(|why| (Transport::Broken(why), Code::default()));
        let server = self.declared.server.clone().unwrap_or_default();
        let is_program = server.command.is_some();
        let cwd = self.folder.map(|folder| folder.cwd.clone());
        let folder = cwd.filter(|_| is_program || self.belongs_to_project || names_project(&server.describe()));
        let spec = ServerSpec {
            name: self.declared.name.clone(),
            source: self.origin().source.clone(),
            transport,
            timeout: server.timeout,
            startup_timeout: server.startup_timeout,
            root: folder.clone().filter(|_| is_program),
            enabled_tools: server.enabled_tools,
            disabled_tools: server.disabled_tools,
        };
        Launch { spec, folder, code }
    }

    fn origin(&self) -> &Origin {
        &self.declared.origin
    }

    /// Fills in a text's variables, with `project` as `CLAUDE_PROJECT_DIR`. A client's own values are taken as they are.
    fn fill(&self, text: &str, project: Option<&Path>) -> Result<String, String> {
        if self.origin().source == SESSION {
            return Ok(text.to_owned());
        }
        let mut origin = self.origin().clone();
        match project {
            Some(folder) => drop(origin.variables.insert(PROJECT_DIR.to_owned(), folder.display().to_string())),
            None if text.contains(&format!("${{{PROJECT_DIR}}}")) => {
                return Err(format!("it uses ${{{PROJECT_DIR}}}, which is set only for a session on this machine"));
            }
            None => {}
        }
        self.launcher.fill(text, &origin, &self.settings)
    }

    /// The variables that every program of this declaration gets.
    fn base_program(&self, cwd: &Path, project: Option<&Path>) -> Result<Program, String> {
        let mut program = self.launcher.program(std::iter::empty(), &Variables::new(), self.origin())?;
        // Drover's server may itself have been started by an agent in some other project.
        program.variables.remove(PROJECT_DIR);
        program.variables.extend(project.map(|folder| (PROJECT_DIR.to_owned(), folder.display().to_string())));
        Ok(Program { cwd: cwd.to_owned(), ..program })
    }

    fn address(&self, server: &McpServer) -> Result<(Transport, Code), String> {
        let project = self.folder.map(|folder| folder.cwd.as_path());
        let fill = |text: &Option<String>| text.as_deref().map(|text| self.fill(text.trim(), project)).transpose();
        let url = fill(&server.url)?.unwrap_or_default();
        let oauth = OAuth {
            client_id: fill(&server.client_id)?,
            client_secret: fill(&server.client_secret)?,
            client_metadata_url: fill(&server.client_metadata_url)?,
        };
        let headers = server.headers.iter().map(|(name, value)| Ok((name.clone(), self.fill(value, project)?)));
        let headers = headers.collect::<Result<_, String>>()?;
        let mut code = Code::default();
        let mut headers_helper = None;
        if let Some(command) = &server.headers_helper {
            let own = self.origin().folder.as_path();
            let mut helper = self.base_program(own, self.belongs_to_project.then_some(own))?;
            // Its input stays open while it runs, so a helper that read it would wait in vain.
            helper.words = vec!["/bin/sh".into(), "-c".into(), format!("exec </dev/null\n{command}")];
            helper.variables.insert("CLAUDE_CODE_MCP_SERVER_NAME".into(), self.declared.name.clone());
            helper.variables.insert("CLAUDE_CODE_MCP_SERVER_URL".into(), url.clone());
            headers_helper = Some(helper);
            let line = command.replace(&format!("${{{PROJECT_DIR}}}"), ".").replace(&format!("${PROJECT_DIR}"), ".");
            let words: Vec<_> = line.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect();
            let scripts = command_line::analyse(&words, |_| None).scripts;
            code.scripts = scripts.into_iter().map(|index| own.join(&words[index])).collect();
            code.command_line = Some((line, own.to_owned()));
        }
        Ok((Transport::Http { url, headers, headers_helper, oauth }, code))
    }

    fn program(&self, server: &McpServer) -> Result<(Transport, Code), String> {
        let own = self.origin().folder.as_path();
        let written: Vec<_> = server.command.iter().chain(&server.args).cloned().collect();
        let Some(folder) = self.folder else {
            let mut program = self.fill_program(server, &written, own, |_| None)?;
            program.cwd = own.join(self.fill(server.cwd.as_deref().unwrap_or_default(), None)?);
            return Ok((Transport::Program(program), Code::default()));
        };
        // Here the project's folder is `.`, so that code below it shows as a relative path.
        let draft = self.fill_program(server, &written, own, |_| Some(Path::new(".")))?;
        let mut analysis = command_line::analyse(&draft.words, |index| draft.script(index));
        // A runner that is told of the project might take its code from there.
        let mut for_runner = written[..analysis.runner_words].iter().chain(server.env.values());
        if analysis.runner_words > 0 && for_runner.any(|text| names_project(text)) {
            analysis.lookup = Lookup::WorkingFolder;
        }
        // Only the user can ask for the session's folder whatever is in it. For others, that is the default anyway.
        let is_users = self.origin().source == SETTINGS;
        let cwd = server.cwd.as_deref().map(str::trim).filter(|cwd| is_users || *cwd != format!("${{{PROJECT_DIR}}}"));
        let mut code = Code {
            is_borrowed_from_project: !self.belongs_to_project
                && match cwd {
                    Some(cwd) if is_users && names_project(cwd) => false,
                    Some(cwd) if names_project(cwd) => true,
                    _ => self.needs_projects_code(server, &written, &draft, &analysis, folder),
                },
            ..Code::default()
        };
        let is_asked_for = is_users && cwd.is_some_and(names_project);
        let is_recognised = analysis.lookup != Lookup::WorkingFolder
            && !preloads_code(&draft)
            && is_self_contained(&draft.words, &draft);
        let may_run_projects_code = if code.is_borrowed_from_project {
            // Others are trusted one by one, but `drover policy trust` cannot show a session's own.
            self.origin().source == SESSION
        } else {
            is_asked_for || (!is_recognised && is_sent_to_project(server, &draft, &analysis))
        };
        code.needs_trust = (may_run_projects_code && !self.belongs_to_project).then_some(NeedsTrust::ToStart);
        let code_folder = if code.is_borrowed_from_project { &folder.in_checkout } else { own };
        let program = match cwd {
            Some(cwd) => {
                let has_projects_code = !is_asked_for && (self.belongs_to_project || code.is_borrowed_from_project);
                let project = if has_projects_code { code_folder } else { &folder.cwd };
                let cwd = own.join(self.fill(cwd, Some(project))?);
                if has_projects_code && folder.cwd != folder.in_checkout {
                    code.works_elsewhere = Some(cwd.clone());
                }
                self.fill_program(server, &written, &cwd, |_| Some(project))?
            }
            None => self.place(server, &written, &draft, &analysis, (folder, code_folder), &mut code)?,
        };
        if let Some(directory) = runners::own_directory(&program.words).filter(|_| cwd.is_none()) {
            let directory: PathBuf = program.cwd.join(directory).components().collect();
            code.moves_itself = true;
            code.works_elsewhere = (directory != folder.cwd).then_some(directory);
        }
        let looks_in = if cwd.is_some() { program.cwd.as_path() } else { code_folder };
        code.scripts = analysis.scripts.iter().map(|index| looks_in.join(&draft.words[*index])).collect();
        if self.origin().source == SESSION {
            // A client's server takes a script from a trusted project unasked, so no agent may supply a missing one.
            let paths = analysis.scripts.iter().map(|index| &draft.words[*index]);
            let missing = paths.filter(|path| !looks_in.join(path).exists());
            code.scripts.extend(missing.map(|path| folder.in_checkout.join(path)));
        }
        code.command_line = Some((draft.words.join(" "), looks_in.to_owned()));
        Ok((Transport::Program(program), code))
    }

    /// Whether a server that is declared for every project can only run with code of this one.
    fn needs_projects_code(
        &self,
        server: &McpServer,
        written: &[String],
        draft: &Program,
        analysis: &Analysis,
        folder: &SessionFolder,
    ) -> bool {
        let stays = server.cwd.as_deref().is_none_or(names_project) && runners::own_directory(&draft.words).is_none();
        let is_only_in_project =
            |path: &Path| stays && !self.origin().folder.join(path).exists() && folder.in_checkout.join(path).exists();
        let is_projects = |index: &usize| {
            let path = Path::new(&draft.words[*index]);
            path.is_relative() && (names_project(&written[*index]) || is_only_in_project(path))
        };
        let build_file = runners::build_file(&draft.words).filter(|_| analysis.scripts.iter().all(|index| *index == 0));
        let mut search_paths = server.env.iter().filter(|(name, _)| SEARCH_PATHS.contains(&name.as_str()));
        analysis.scripts.iter().any(is_projects)
            || build_file.is_some_and(|name| is_only_in_project(Path::new(name)))
            || search_paths.any(|(_, value)| names_project(value))
            || (analysis.lookup == Lookup::WorkingFolder
                && written.iter().chain(&server.cwd).any(|it| names_project(it)))
    }

    /// Has the program work in the session's folder and take its code from `code_folder`, if that can be done.
    fn place(
        &self,
        server: &McpServer,
        written: &[String],
        draft: &Program,
        analysis: &Analysis,
        (folder, code_folder): (&SessionFolder, &Path),
        code: &mut Code,
    ) -> Result<Program, String> {
        // A script that is missing could be put in the session's folder at any time.
        let lacks_script = analysis.scripts.iter().any(|index| !code_folder.join(&draft.words[*index]).exists());
        let has_projects_code = self.belongs_to_project || code.is_borrowed_from_project;
        let cannot_move = code_folder == folder.cwd
            || analysis.lookup == Lookup::WorkingFolder
            || lacks_script
            || preloads_code(draft);
        if !cannot_move && !has_projects_code && !is_self_contained(&draft.words, draft) {
            // In the folder of its declaration, `.` would give the server all of the user's home.
            let is_given_folder = draft.words[analysis.runner_words..].iter().any(|word| word == "." || word == "./");
            code.needs_trust.get_or_insert(if is_given_folder { NeedsTrust::ToStart } else { NeedsTrust::ToWorkThere });
        }
        if cannot_move || (code.needs_trust.is_some() && !self.is_project_trusted) {
            let project = if has_projects_code { code_folder } else { &folder.cwd };
            code.works_elsewhere = (code_folder != folder.cwd).then(|| code_folder.to_owned());
            return self.fill_program(server, written, code_folder, |_| Some(project));
        }
        let project_for = |part: Part| match part {
            Part::Word(index) if analysis.scripts.contains(&index) => Some(code_folder),
            Part::SearchPath => Some(code_folder),
            Part::Word(_) | Part::Variable => Some(folder.cwd.as_path()),
        };
        let mut program = self.fill_program(server, written, code_folder, project_for)?;
        for index in &analysis.scripts {
            program.words[*index] = code_folder.join(&program.words[*index]).display().to_string();
        }
        for name in SEARCH_PATHS {
            if let Some(list) = program.variables.get_mut(name).filter(|list| !list.is_empty()) {
                let entries: Vec<_> = list.split(':').map(|it| code_folder.join(it).display().to_string()).collect();
                *list = entries.join(":");
            }
        }
        match analysis.lookup {
            Lookup::Npx => redirect::npx(&mut program, self.home, &folder.cwd)?,
            Lookup::PythonModule(flag) => redirect::python_module(&mut program, flag, &folder.cwd),
            Lookup::UvRun(start) => redirect::uv_run(&mut program, start, &folder.cwd),
            Lookup::Tsx(script) => redirect::tsx(&mut program, script, &folder.cwd),
            Lookup::Direct | Lookup::WorkingFolder => program.cwd.clone_from(&folder.cwd),
        }
        Ok(program)
    }

    /// The program, to start in `cwd`. `project_for` says what `CLAUDE_PROJECT_DIR` stands for in each of its parts.
    fn fill_program<'a>(
        &self,
        server: &McpServer,
        written: &[String],
        cwd: &Path,
        project_for: impl Fn(Part) -> Option<&'a Path>,
    ) -> Result<Program, String> {
        let mut program = self.base_program(cwd, project_for(Part::Variable))?;
        // No name with a dot, which keeps Drover's own secrets out of reach.
        for name in server.env_vars.iter().filter(|name| !name.contains('.')) {
            let value = self.settings.key(&KeySource::Variable(name.clone()));
            program.variables.extend(value.map(|value| (name.clone(), value.to_owned())));
        }
        for (name, value) in &server.env {
            let part = if SEARCH_PATHS.contains(&name.as_str()) { Part::SearchPath } else { Part::Variable };
            program.variables.insert(name.clone(), self.fill(value, project_for(part))?);
        }
        for (index, word) in written.iter().enumerate() {
            program.words.push(self.fill(word, project_for(Part::Word(index)))?);
        }
        Ok(program)
    }
}

/// A part of a program's declaration.
#[derive(Clone, Copy)]
enum Part {
    Word(usize),
    SearchPath,
    Variable,
}

fn names_project(text: &str) -> bool {
    text.contains(PROJECT_DIR)
}

/// Whether Node would load a module before the script. It looks for that from the working folder.
fn preloads_code(program: &Program) -> bool {
    let mut options = program.variables.get("NODE_OPTIONS").into_iter().flat_map(|list| list.split_whitespace());
    options.any(|it| ["-r", "--require", "--import", "--loader"].iter().any(|flag| it.starts_with(flag)))
}

/// Whether a program is told to go to the project, by its declaration or by a shell variable in its scripts.
fn is_sent_to_project(server: &McpServer, draft: &Program, analysis: &Analysis) -> bool {
    let mut scripts = [0].iter().chain(&analysis.scripts).filter_map(|index| draft.script(*index));
    server.args.iter().chain(server.env.values()).any(|text| names_project(text))
        || scripts.any(|script| script.replace("${", "$").contains(&format!("${PROJECT_DIR}")))
}
