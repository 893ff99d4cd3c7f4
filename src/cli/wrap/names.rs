//! What a command and its agent are called.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::model::Text;

const SCRIPT_ENDINGS: [&str; 8] = ["py", "js", "mjs", "cjs", "ts", "rb", "sh", "jar"];

fn is_script(word: &OsStr) -> bool {
    Path::new(word).extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|e| ending == *e))
}

fn module_of(command: &[OsString]) -> Option<&OsStr> {
    let before_script = command.iter().take_while(|word| !is_script(word));
    before_script.skip_while(|word| *word != "-m").nth(1).map(OsString::as_os_str)
}

/// The script or module that `command` runs, else its program.
pub fn agent_of(command: &[OsString]) -> String {
    let script =
        command.iter().find(|word| is_script(word)).and_then(|word| Path::new(word).file_stem());
    let name = module_of(command).or(script).or(Path::new(&command[0]).file_name());
    name.map_or_else(|| "agent".to_owned(), |name| name.display().to_string())
}

/// The command's name in reports: its program, and the script or module that this runs. The other
/// arguments are left out, as they may hold secrets.
pub fn name_of(command: &[OsString]) -> Text {
    let file = |word| Path::new(word).file_name().unwrap_or_default().display();
    let is_file = |word: &&OsString| Path::new(word).is_file();
    let script = command[1..].iter().filter(|word| is_script(word)).find(is_file);
    let runs = match (module_of(command), script) {
        (Some(module), _) => format!(" -m {}", module.display()),
        (None, Some(script)) => format!(" {}", file(script)),
        (None, None) => String::new(),
    };
    format!("{}{runs}", file(&command[0])).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<OsString> {
        command.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_agent_is_named_for_what_the_command_runs() {
        for (command, name) in [
            ("uv run python bots/triage.py -m large", "triage"),
            ("python3.12 -m shop.buyer data.py", "shop.buyer"),
            ("./bin/planner --fast", "planner"),
        ] {
            assert_eq!(agent_of(&words(command)), name);
        }
    }

    #[test]
    fn a_command_s_name_leaves_its_arguments_out() {
        for (command, name) in [
            (
                "/usr/bin/python examples/scripted_model.py --key hunter2",
                "python scripted_model.py",
            ),
            ("python -m shop.buyer --key hunter2", "python -m shop.buyer"),
            ("sh -c KEY=hunter2;app.py", "sh"),
        ] {
            assert_eq!(name_of(&words(command)), name);
        }
    }
}
