//! Clang's virtual file system, which shows a worker our files under our names and hides its own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

/// Relative names hang from wherever the worker unpacks the action, which only the worker knows.
const WORKERS_ROOT: &str = "\0";

/// A path as clang's overlay reads it: each `..` cancels the name before it, link or not.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    /// For a relative path, how many folders it first climbs.
    ups: Option<usize>,
    steps: Vec<String>,
}

impl Name {
    fn of(path: &str) -> Self {
        let mut name = Self { ups: (!path.starts_with('/')).then_some(0), steps: Vec::new() };
        for step in path.split('/').filter(|step| !["", "."].contains(step)) {
            if step != ".." {
                name.steps.push(step.into());
            } else if name.steps.pop().is_none() {
                name.ups = name.ups.map(|ups| ups + 1);
            }
        }
        name
    }
}

#[derive(Default)]
pub struct Overlay {
    /// With the file that holds the content, as named from the working folder.
    files: BTreeMap<Name, String>,
    folders: BTreeSet<Name>,
}

impl Overlay {
    pub fn add_file(&mut self, path: &str, content: &str) -> Result<()> {
        let known = self.files.entry(Name::of(path)).or_insert_with(|| content.into());
        ensure!(known == content, "{path} is one of two files that only a link tells apart");
        Ok(())
    }

    pub fn add_folder(&mut self, path: &str) {
        self.folders.insert(Name::of(path));
    }

    /// The working folder, deep enough for no relative name to climb out of the action's root.
    pub fn working_folder(&self) -> Vec<&'static str> {
        let ups = self.files.keys().chain(&self.folders).filter_map(|name| name.ups).max();
        vec![".hipdrv"; ups.unwrap_or(0) + 1]
    }

    /// The text before and after the path of the action's root.
    pub fn text(&self) -> (String, String) {
        let working = self.working_folder();
        let (mut absolute, mut relative) = (Vec::new(), Vec::new());
        let mut add = |name: &Name, mut entry: Value| {
            let steps: Vec<&str> = name.steps.iter().map(String::as_str).collect();
            let (list, path) = match name.ups {
                Some(ups) => (&mut relative, [&working[ups..], &steps].concat().join("/")),
                None => (&mut absolute, format!("/{}", steps.join("/"))),
            };
            entry["name"] = path.into();
            list.push(entry);
        };
        for (name, content) in &self.files {
            add(name, json!({"type": "file", "external-contents": content}));
        }
        for name in self.folders.iter().chain([&Name::of(".")]) {
            add(name, json!({"type": "directory", "contents": []}));
        }
        absolute.push(json!({"type": "directory", "name": WORKERS_ROOT, "contents": relative}));
        // Clang applies each setting only to what follows it.
        let text = format!(
            r#"{{"version":0,"case-sensitive":true,"use-external-names":false,"fallthrough":false,"roots":{}}}"#,
            Value::from(absolute)
        );
        let (head, tail) = text.rsplit_once(r#""\u0000""#).unwrap_or_default();
        (format!("{head}\""), format!("\"{tail}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_names_stay_inside_the_root() {
        let mut overlay = Overlay::default();
        for (path, content) in
            [("./k.hip", "in/0"), ("a/../../inc//\"h\".h", "in/1"), ("/../usr/bin/../x.h", "in/2")]
        {
            overlay.add_file(path, content).unwrap();
        }
        let (head, tail) = overlay.text();
        let parsed: Value = serde_json::from_str(&format!("{head}/root{tail}")).unwrap();
        let [absolute, root] = &parsed["roots"].as_array().unwrap()[..] else { panic!("{parsed}") };
        assert_eq!([&absolute["name"], &root["name"]], ["/usr/x.h", "/root"]);
        let names: Vec<_> = root["contents"].as_array().unwrap().iter().map(|entry| &entry["name"]).collect();
        assert_eq!(names, [".hipdrv/.hipdrv/k.hip", ".hipdrv/inc/\"h\".h", ".hipdrv/.hipdrv"]);
    }

    #[test]
    fn one_name_cannot_have_two_contents() {
        let mut overlay = Overlay::default();
        overlay.add_file("h.h", "in/0").unwrap();
        overlay.add_file("./h.h", "in/0").unwrap();
        assert!(overlay.add_file("link/../h.h", "in/1").is_err());
    }
}
