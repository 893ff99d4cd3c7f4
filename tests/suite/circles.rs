//! Checks that sibling modules do not import each other in a circle. A module and its own children
//! may use each other, because they are one unit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::layers::{product_code, rust_files};
use crate::support::repository;

/// The folders in `src` that are held to this, with all folders below them.
const WITHOUT_CIRCLES: [&str; 4] = ["console/views", "demo", "fault/api", "intercept"];

/// The code of each module, by its path, such as `demo::hardened::outbox`.
type Modules = BTreeMap<String, String>;

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names that follow `prefix` in paths. After `super::`, `super::{a, b::c}` has `a` and `b`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let starts = code.match_indices(prefix).filter(|(at, _)| !code[..*at].ends_with("::"));
    let names = |(at, _): (usize, &str)| {
        let rest = &code[at + prefix.len()..];
        match rest.strip_prefix('{').and_then(|list| list.split_once('}')) {
            Some((list, _)) => list.split(',').filter_map(|path| words(path).next()).collect(),
            None => Vec::from_iter(words(rest).next()),
        }
    };
    starts.flat_map(names).collect()
}

/// The children of `parent` that can reach themselves through their siblings.
fn in_circles(modules: &Modules, parent: &str) -> Vec<String> {
    let inside = format!("{parent}::");
    let below = || modules.iter().filter_map(|(it, code)| Some((it.strip_prefix(&inside)?, code)));
    // A child is used by its own name, or by a name that the parent imports from it.
    let mut owners = BTreeMap::new();
    for (child, _) in below().filter(|(path, _)| !path.contains("::")) {
        let imported = names_after(&modules[parent], &format!("use {child}::"));
        owners.extend(imported.into_iter().chain([child]).map(|name| (name, child)));
    }
    let mut uses: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (path, code) in below() {
        let child = words(path).next().unwrap();
        let prefixes = ["super::".repeat(words(path).count()), format!("crate::{inside}")];
        let names = prefixes.iter().flat_map(|prefix| names_after(code, prefix));
        let siblings = names.filter_map(|name| owners.get(name)).filter(|it| **it != child);
        uses.entry(child).or_default().extend(siblings);
    }
    let reaches_itself = |child: &&str| {
        let mut reached = uses[child].clone();
        for _ in 0..uses.len() {
            reached.extend(reached.clone().iter().flat_map(|it| &uses[it]));
        }
        reached.contains(child)
    };
    uses.keys().copied().filter(reaches_itself).map(|child| format!("{inside}{child}")).collect()
}

fn module_of(file: &Path) -> String {
    let path = file.strip_prefix(repository("src")).unwrap().with_extension("");
    path.to_str().unwrap().trim_end_matches("/mod").replace('/', "::")
}

#[test]
fn sibling_modules_form_no_circle() {
    let files = WITHOUT_CIRCLES.iter().flat_map(|it| rust_files(&repository("src").join(it)));
    let read =
        |file: PathBuf| (module_of(&file), product_code(&std::fs::read_to_string(&file).unwrap()));
    let mut modules: Modules = files.map(read).collect();
    modules.retain(|path, _| words(path).all(|word| word != "tests"));
    let found: Vec<_> = modules.keys().flat_map(|parent| in_circles(&modules, parent)).collect();
    assert!(modules.contains_key("intercept::http::upstream"));
    assert_eq!(found, Vec::<String>::new());
}

#[test]
fn the_check_follows_every_way_to_name_a_sibling() {
    let circle = |last: &str| {
        let modules = [
            ("top", "pub use c::{Other, Thing};"),
            ("top::a", "use crate::top::b::Part;"),
            ("top::b", ""),
            ("top::b::inner", "use super::super::{Shared, Thing};"),
            ("top::c", last),
        ];
        in_circles(&modules.map(|(path, code)| (path.into(), code.into())).into(), "top")
    };
    assert_eq!(circle("super::a::run();"), ["top::a", "top::b", "top::c"]);
    assert!(circle("use super::Shared; use super::super::a;").is_empty());
}
