//! Unpacking a zip file or a gzipped tar file, within limits and within one folder.

use std::{
    fs::{self, OpenOptions},
    io::{self, Read},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use flate2::bufread::{DeflateDecoder, GzDecoder};
use rawzip::{CompressionMethod, ZipArchive};

use super::copy::{MAX_BYTES, check_limits};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_LINK_BYTES: u64 = 4096;
/// Room for the headers and the padding of a tar file's entries.
const MAX_TAR_OVERHEAD: u64 = 64 << 20;
/// The folders that a plugin's own top may have. Any other folder that is alone at the top only wraps the content.
const CONTENT_FOLDERS: [&str; 7] = [".claude-plugin", "skills", "commands", "agents", "hooks", "prompts", "workflows"];
/// What the Finder of macOS adds to a zip file.
const FINDER_FOLDER: &str = "__MACOSX";

/// Unpacks an archive into a folder that is empty or missing. Returns the top of its content.
pub(super) fn unpack(bytes: &[u8], folder: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let mut unpacker = Unpacker { folder, entries: 0, bytes: 0, links: Vec::new() };
    if bytes.starts_with(&GZIP_MAGIC) {
        unpacker.read_tar(bytes)?;
    } else {
        unpacker.read_zip(bytes)?;
    }
    // Links come last, when every folder exists. So nothing is written through one, and none takes a folder's place.
    for (path, target) in &unpacker.links {
        symlink(target, folder.join(path)).map_err(failed(path))?;
    }
    let mut children = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    children.retain(|child| child.file_name() != FINDER_FOLDER);
    Ok(match &children[..] {
        [only] if only.file_type()?.is_dir() && CONTENT_FOLDERS.iter().all(|name| only.file_name() != *name) => {
            only.path()
        }
        _ => folder.to_owned(),
    })
}

enum EntryKind {
    Folder,
    File { mode: u32 },
    Link { target: PathBuf },
}

struct Unpacker<'a> {
    folder: &'a Path,
    entries: usize,
    bytes: u64,
    /// The symbolic links that are still to be made, each with its target.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Unpacker<'_> {
    fn read_tar(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(MAX_BYTES + MAX_TAR_OVERHEAD));
        for entry in archive.entries()? {
            let entry = entry?;
            let path = entry.path()?.into_owned();
            let kind = match entry.header().entry_type() {
                tar::EntryType::XGlobalHeader => continue,
                tar::EntryType::Directory => EntryKind::Folder,
                tar::EntryType::Regular => EntryKind::File { mode: entry.header().mode()? },
                tar::EntryType::Symlink => EntryKind::Link { target: entry.link_name()?.unwrap_or_default().into() },
                _ => return Err(failed(&path)(io::Error::other("it is not a file, a folder or a symbolic link"))),
            };
            self.add(&path, kind, entry)?;
        }
        Ok(())
    }

    fn read_zip(&mut self, bytes: &[u8]) -> io::Result<()> {
        let archive = ZipArchive::from_slice(bytes);
        let archive = archive.map_err(|_| io::Error::other("it is neither a zip file nor a gzipped tar file"))?;
        for header in archive.entries() {
            let header = header.map_err(io::Error::other)?;
            // Some programs on Windows write backslashes.
            let name = String::from_utf8_lossy(header.file_path().as_bytes()).replace('\\', "/");
            let path = Path::new(&name);
            let entry = archive.get_entry(header.wayfinder()).map_err(io::Error::other)?;
            let content: Box<dyn Read> = match header.compression_method() {
                CompressionMethod::STORE => Box::new(entry.data()),
                CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.data())),
                other => {
                    return Err(failed(path)(io::Error::other(format!("the compression {other} is not supported"))));
                }
            };
            let mut content = entry.verifying_reader(content);
            let kind = if name.ends_with('/') {
                EntryKind::Folder
            } else if header.mode().is_symlink() {
                let mut target = String::new();
                (&mut content).take(MAX_LINK_BYTES).read_to_string(&mut target)?;
                EntryKind::Link { target: target.into() }
            } else {
                EntryKind::File { mode: header.mode().permissions() }
            };
            self.add(path, kind, content)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, kind: EntryKind, content: impl Read) -> io::Result<()> {
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(failed(path)(io::Error::other("it leads outside the archive")));
        }
        check_limits(self.entries, self.bytes, path)?;
        let to = self.folder.join(path);
        fs::create_dir_all(to.parent().unwrap_or(self.folder)).map_err(failed(path))?;
        match kind {
            EntryKind::Folder => fs::create_dir_all(&to).map_err(failed(path))?,
            EntryKind::Link { target } => self.links.push((path.to_owned(), target)),
            EntryKind::File { mode } => {
                let mode = if mode & 0o100 == 0 { 0o644 } else { 0o755 };
                let file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&to);
                // The sizes that an archive states may be false, so the bytes are counted as they come.
                let mut content = content.take(MAX_BYTES - self.bytes + 1);
                self.bytes += file.and_then(|mut file| io::copy(&mut content, &mut file)).map_err(failed(path))?;
                check_limits(self.entries, self.bytes, path)?;
            }
        }
        self.entries += 1;
        Ok(())
    }
}

fn failed(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use tempfile::TempDir;

    use super::*;

    /// A gzipped tar file of paths and contents. A content that begins with `->` makes a link.
    fn tar(entries: &[(&str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in entries {
            let mut header = tar::Header::new_gnu();
            // `set_path` would refuse a path that leads out.
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_mode(0o644);
            let target = content.strip_prefix("->");
            if let Some(target) = target {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_link_name(target).unwrap();
            }
            let content = if target.is_some() { "" } else { content };
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap().finish().unwrap()
    }

    fn zip(paths: &[&str]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut archive = rawzip::ZipArchiveWriter::new(&mut bytes);
        for path in paths {
            let (mut entry, config) = archive.new_file(*path).start().unwrap();
            let mut writer = config.wrap(&mut entry);
            writer.write_all(b"text").unwrap();
            let (_, descriptor) = writer.finish().unwrap();
            entry.finish(descriptor).unwrap();
        }
        archive.finish().unwrap();
        bytes
    }

    #[test]
    fn a_wrapping_folder_is_taken_off() {
        for (archive, top) in [
            (tar(&[("package/skills/a", "text")]), "package"),
            (zip(&["kit-1.0/skills/a", "__MACOSX/x"]), "kit-1.0"),
            (zip(&["skills/a"]), ""),
        ] {
            let folder = TempDir::new().unwrap();
            assert_eq!(unpack(&archive, folder.path()).unwrap(), folder.path().join(top));
            assert_eq!(fs::read_to_string(folder.path().join(top).join("skills/a")).unwrap(), "text");
        }
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        let outer = TempDir::new().unwrap();
        let absolute = format!("{}/out", outer.path().display());
        // The writer of zip files cleans a path up, so the dots are put in afterwards.
        let mut climbing = zip(&["XX/out"]);
        while let Some(at) = climbing.windows(3).position(|three| three == b"XX/") {
            climbing[at..at + 2].copy_from_slice(b"..");
        }
        for archive in [
            climbing,
            tar(&[("../out", "text")]),
            tar(&[(&absolute, "text")]),
            tar(&[("link", "->.."), ("link/out", "text")]),
            tar(&[("link", "->.."), ("link/out", "->x")]),
            tar(&[("link", "->../out"), ("link", "text")]),
        ] {
            let folder = TempDir::new_in(&outer).unwrap();
            assert!(unpack(&archive, folder.path()).is_err());
            assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
        }
    }

    #[test]
    fn what_is_unpacked_counts_against_the_limits() {
        let folder = TempDir::new().unwrap();
        for (entries, bytes) in [(19_999, 0), (0, MAX_BYTES - 6)] {
            let mut unpacker = Unpacker { folder: folder.path(), entries, bytes, links: Vec::new() };
            let error = unpacker.read_zip(&zip(&["a", "b"])).unwrap_err();
            assert!(error.to_string().starts_with("./b: the limits are"), "{error}");
        }
    }
}
