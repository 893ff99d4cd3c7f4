//! The faults of `wrap`: those on its command line, and those on the console's number keys.

use crate::model::Preset;

const READY_MADE: [(&str, &str); 9] = [
    ("slow", "latency --delay 5s"),
    ("429", "error --status 429"),
    ("hang", "hang"),
    ("cut", "truncate"),
    ("junk", "malformed"),
    ("drift", "drift"),
    ("bloat", "token-bloat"),
    ("bad-call", "bad-tool-call"),
    ("repeat", "repeat-tool-call"),
];

/// Parses a fault that is written as the arguments of `faultdeck arm`.
pub fn parse(line: &str) -> Result<Preset, String> {
    const FORM: &str = "write it as for `faultdeck arm`, such as 'error --status 429'";
    let words = shlex::split(line).ok_or("a quote is not closed")?;
    let mut words = words.iter().map(String::as_str);
    let (kind, mut flags) = (words.next().ok_or(FORM)?, Vec::new());
    while let Some(word) = words.next() {
        let flag = word.strip_prefix("--").ok_or(FORM)?;
        let flag = flag.split_once('=').or_else(|| Some((flag, words.next()?)));
        flags.push(flag.ok_or_else(|| format!("{word} needs a value"))?);
    }
    Preset::from_flags(kind, kind, &flags)
}

pub fn ready_made(agent: &str) -> impl Iterator<Item = Preset> {
    READY_MADE.into_iter().map(|(name, line)| {
        let mut preset = parse(line).expect("the ready-made faults are valid");
        (preset.name, preset.fault.agent) = (name.to_owned(), Some(agent.to_owned()));
        preset
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_reads_as_it_does_after_arm() {
        let preset = parse(r#"set --field a --value '"b c"' --where=x=1 --for 5m"#).unwrap();
        assert_eq!(
            preset.command(),
            r#"faultdeck arm set --where x=1 --field a --value '"b c"' --for 5m"#
        );
        assert!(parse("error 429").unwrap_err().contains("--status 429"));
        assert!(parse("error --status").unwrap_err().contains("needs a value"));
        assert_eq!(ready_made("a").count(), READY_MADE.len());
    }
}
