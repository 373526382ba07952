//! Fetching a package with the user's own npm, which knows their registries and logins.

use super::{copy::MAX_BYTES, shell::Shell};

/// A package in an npm registry.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Package {
    pub name: String,
    /// A version, a range or a tag.
    pub version: Option<String>,
    pub registry: Option<String>,
}

impl Package {
    /// Parses `NAME` or `NAME@VERSION`. npm takes folders, files and git addresses in the same place, and would run
    /// their scripts or read the user's files, so all that could be one is refused.
    pub fn new(written: &str, version: Option<&str>, registry: Option<&str>) -> Result<Self, String> {
        let (name, version) = match written.rsplit_once('@') {
            Some((name, own)) if !name.is_empty() => (name, Some(own.trim())),
            _ => (written, version),
        };
        let is_made_of = |text: &str, signs: &str| {
            let is_archive = [".tgz", ".tar", ".tar.gz"].iter().any(|ending| text.to_lowercase().ends_with(ending));
            let has_only_those = text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter));
            has_only_those && !text.is_empty() && !text.starts_with(['.', '-']) && !is_archive
        };
        let is_name = match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
            Some((scope, rest)) => is_made_of(scope, "._-") && is_made_of(rest, "._-"),
            None => is_made_of(name, "._-"),
        };
        if !is_name {
            return Err(format!("{written:?} is not the name of a package in an npm registry"));
        }
        if let Some(version) = version.filter(|version| !is_made_of(version, "._-+^~<>=*| ")) {
            return Err(format!("{version:?} is not a valid npm version, range or tag"));
        }
        Ok(Self { name: name.to_owned(), version: version.map(str::to_owned), registry: registry.map(str::to_owned) })
    }

    /// `NAME@VERSION`.
    pub fn specifier(&self) -> String {
        format!("{}@{}", self.name, self.version.as_deref().unwrap_or("latest"))
    }
}

/// Downloads a package's archive into the shell's folder, and returns its bytes. npm checks its digest.
pub(super) async fn pack(shell: &Shell, package: &Package) -> Result<Vec<u8>, String> {
    let mut arguments = [
        "pack",
        "--ignore-scripts",
        "--loglevel=error",
        "--no-update-notifier",
        "--fetch-retries=0",
        "--prefer-online",
    ]
    .map(str::to_owned)
    .to_vec();
    if let Some(registry) = &package.registry {
        arguments.push(format!("--registry={registry}"));
        // The user's registry for a scope would win over the general one.
        arguments.extend(package.name.split_once('/').map(|(scope, _)| format!("--{scope}:registry={registry}")));
    }
    arguments.extend(["--".to_owned(), package.specifier()]);
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    shell.run("npm", &arguments, &[]).await.map_err(|why| format!("npm cannot fetch it: {}", why.trim()))?;
    let mut files = std::fs::read_dir(&shell.folder).into_iter().flatten().flatten();
    let file = files.next().ok_or("npm did not download a file")?;
    if file.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
    }
    tokio::fs::read(file.path()).await.map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_package_of_a_registry_is_taken() {
        for (written, version, specifier) in [
            ("kit", None, "kit@latest"),
            ("@acme/kit", Some(">=1.2 <2"), "@acme/kit@>=1.2 <2"),
            ("@acme/kit@2.0.0", Some("1"), "@acme/kit@2.0.0"),
        ] {
            assert_eq!(Package::new(written, version, None).map(|package| package.specifier()), Ok(specifier.into()));
        }
        for written in
            ["/home/me", "./kit", "..", "file:kit", "owner/repo", "git+ssh://git@host/a", "kit.tgz", "-g", ""]
        {
            assert!(Package::new(written, None, None).is_err(), "{written}");
        }
        for version in ["file:/home/me", "..", "~/kit", "npm:other", "owner/repo", "kit.tar.gz"] {
            assert!(Package::new("kit", Some(version), None).is_err(), "{version}");
            assert!(Package::new(&format!("kit@{version}"), None, None).is_err(), "{version}");
        }
    }
}
