//! A ready-made fault with a name.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Fault;
use super::time::{exact, parse_duration};

/// In a config file its keys are `name`, `kind` and the flags of `arm`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Preset {
    pub name: String,
    pub fault: Fault,
    pub duration: Duration,
}

impl Preset {
    /// `flags` are the flags of `arm`, and may include `for`.
    pub fn from_flags(name: &str, kind: &str, flags: &[(&str, &str)]) -> Result<Self, String> {
        let duration = flags.iter().find(|(flag, _)| *flag == "for");
        let duration = duration
            .map_or(Ok(Fault::DEFAULT_DURATION), |(_, text)| parse_duration(text))
            .and_then(Fault::check_duration)
            .map_err(|cause| format!("--for: {cause}"))?;
        let flags = flags.iter().copied().filter(|(flag, _)| *flag != "for");
        Ok(Self { name: name.to_owned(), fault: Fault::from_flags(kind, flags)?, duration })
    }

    /// The shell command that arms the same fault.
    pub fn command(&self) -> String {
        let mut command = format!("faultdeck arm {}", self.fault.arguments());
        if self.duration != Fault::DEFAULT_DURATION {
            command = format!("{command} --for {}", exact(self.duration));
        }
        command
    }
}

impl TryFrom<Map<String, Value>> for Preset {
    type Error = String;

    fn try_from(mut keys: Map<String, Value>) -> Result<Self, String> {
        let written =
            |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let kind = keys.remove("kind").ok_or("a preset needs a `kind`, such as \"latency\"")?;
        let name = written(&keys.remove("name").unwrap_or_else(|| kind.clone()));
        let mut flags = Vec::new();
        for (flag, value) in &keys {
            match value {
                Value::Array(all) if flag == "where" => {
                    flags.extend(all.iter().map(|value| (flag.as_str(), written(value))));
                }
                value => flags.push((flag.as_str(), written(value))),
            }
        }
        let flags: Vec<_> = flags.iter().map(|(flag, text)| (*flag, text.as_str())).collect();
        Self::from_flags(&name, &written(&kind), &flags)
            .map_err(|cause| format!("preset `{name}`: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_s_keys_are_the_flags_of_arm() {
        let text = "kind = 'duplicate'\nwhere = ['a=1', 'b=2']\ncopies = 2\nnth = 2\nrate = 0.1\nfor = '30s'";
        let preset: Preset = toml::from_str(text).unwrap();
        assert_eq!(
            preset.command(),
            "faultdeck arm duplicate --where a=1 --where b=2 --copies 2 --nth 2 --rate 10% --for 30s"
        );
    }

    #[test]
    fn a_misspelt_selector_is_refused_by_name() {
        let error = toml::from_str::<Preset>("name = 'x'\nkind = 'drop'\nagnet = 'a'").unwrap_err();
        assert_eq!(error.message(), "preset `x`: --agnet: unknown; did you mean `agent`?");
    }
}
