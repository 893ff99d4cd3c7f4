//! The AWS settings that the SDKs take from the environment and from the shared files.
//!
//! Only keys that are written there are found. Nothing is asked of SSO, STS or a metadata service.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::model::encoding::{repair, unmarked};

pub struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Credentials {
    /// `value_of` takes the names that a profile uses.
    fn read(value_of: impl Fn(&str) -> Option<String>) -> Option<Self> {
        Some(Self {
            key_id: value_of("aws_access_key_id")?,
            secret: value_of("aws_secret_access_key")?,
            token: value_of("aws_session_token"),
        })
    }
}

type Section = HashMap<String, String>;

#[derive(Default)]
pub struct AwsSettings {
    /// The `AWS_` environment variables, keyed by their names in lower case.
    variables: Section,
    /// The profiles and the other sections of both files.
    sections: HashMap<String, Section>,
}

impl AwsSettings {
    /// The files are read afresh, because a login may have renewed the keys in them.
    pub fn from_environment() -> Self {
        let text = |text: std::ffi::OsString| text.into_string().ok();
        let variables = std::env::vars_os().filter_map(|(name, it)| Some((text(name)?, text(it)?)));
        let mut settings = Self::of_variables(variables);
        for (variable, usual) in [
            ("aws_config_file", ".aws/config"),
            ("aws_shared_credentials_file", ".aws/credentials"),
        ] {
            let given = settings.variables.get(variable).map(PathBuf::from);
            let path = given.or_else(|| Some(std::env::home_dir()?.join(usual)));
            if let Some(file) = path.and_then(|path| std::fs::read(path).ok()) {
                settings.add_file(&file);
            }
        }
        settings
    }

    pub fn of_variables(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let own =
            variables.into_iter().filter(|(name, it)| name.starts_with("AWS_") && !it.is_empty());
        let variables = own.map(|(name, value)| (name.to_lowercase(), value)).collect();
        Self { variables, ..Self::default() }
    }

    pub fn add_file(&mut self, file: &[u8]) {
        let mut section = String::new();
        for line in
            repair(unmarked(file)).lines().map(str::trim).filter(|it| !it.starts_with(['#', ';']))
        {
            if let Some((title, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
                title.strip_prefix("profile ").unwrap_or(title).trim().clone_into(&mut section);
            } else if let Some((name, value)) = line.split_once('=').filter(|it| !it.1.is_empty()) {
                let settings = self.sections.entry(section.clone()).or_default();
                settings.insert(name.trim().to_lowercase(), value.trim().to_owned());
            }
        }
    }

    fn profile(&self) -> Option<&Section> {
        let name = self.variables.get("aws_profile").or(self.variables.get("aws_default_profile"));
        self.sections.get(name.map_or("default", String::as_str))
    }

    /// A setting from its variable, or else from the profile in use.
    fn get(&self, name: &str) -> Option<&str> {
        let in_profile = || self.profile()?.get(name);
        self.variables.get(&format!("aws_{name}")).or_else(in_profile).map(String::as_str)
    }

    pub fn region(&self) -> Option<&str> {
        let mut variables = ["aws_region", "aws_default_region"].into_iter();
        variables
            .find_map(|name| self.variables.get(name))
            .map(String::as_str)
            .or(self.get("region"))
    }

    /// The credentials that an SDK would use unless it is given others.
    pub fn credentials(&self) -> Option<Credentials> {
        let of_profile = || self.profile().filter(|it| !it.contains_key("role_arn"));
        let read = |section: &Section| Credentials::read(|name| section.get(name).cloned());
        read(&self.variables).or_else(|| read(of_profile()?))
    }

    /// The credentials with this access key, from the environment or from any profile.
    pub fn credentials_with(&self, key_id: &str) -> Option<Credentials> {
        let all = [&self.variables].into_iter().chain(self.sections.values());
        all.filter_map(|section| Credentials::read(|name| section.get(name).cloned()))
            .find(|credentials| credentials.key_id == key_id)
    }

    /// The file of CA certificates that the SDKs trust in place of the system's.
    pub fn ca_bundle(&self) -> Option<PathBuf> {
        self.get("ca_bundle").map(PathBuf::from)
    }

    pub fn has_bearer_token(&self) -> bool {
        self.variables.contains_key("aws_bearer_token_bedrock")
    }

    /// Whether anything suggests that the user works with AWS.
    pub fn is_in_use(&self) -> bool {
        // Many machines set a bundle of certificates, or turn look-ups off, for every tool at once.
        let is_general = |name: &str| name.ends_with("_bundle") || name.ends_with("_disabled");
        self.variables.keys().any(|name| !is_general(name)) || self.profile().is_some()
    }

    /// Whether the SDKs would reach Bedrock at another host than the usual one of its region.
    pub fn has_special_endpoint(&self) -> bool {
        let is_on = |name| self.get(name).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let in_profile = |name| self.profile().is_some_and(|it| it.contains_key(name));
        ["use_fips_endpoint", "use_dualstack_endpoint"].into_iter().any(is_on)
            || ["endpoint_url", "services"].into_iter().any(in_profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_the_region_come_from_the_profile_in_use_however_the_file_was_saved() {
        let file = "\u{feff}[default]\r\nAWS_Access_Key_ID = one\r\naws_secret_access_key=s1\r\n\r\n\
            [profile work] # shared\r\n; region = no\r\nregion = eu-west-1\r\nsso_session = x\r\n";
        let with = |variables: &[(&str, &str)]| {
            let variables = variables.iter().map(|it| (it.0.to_owned(), it.1.to_owned()));
            let mut settings = AwsSettings::of_variables(variables);
            settings.add_file(file.as_bytes());
            settings
        };
        assert_eq!(with(&[]).credentials().unwrap().secret, "s1");
        let work = with(&[("AWS_PROFILE", "work"), ("AWS_REGION", "")]);
        assert!(work.credentials().is_none() && work.credentials_with("one").is_some());
        assert_eq!(work.region(), Some("eu-west-1"));
        let exported = with(&[("AWS_ACCESS_KEY_ID", "two"), ("AWS_SECRET_ACCESS_KEY", "s2")]);
        assert_eq!(exported.credentials().unwrap().key_id, "two");
    }
}
