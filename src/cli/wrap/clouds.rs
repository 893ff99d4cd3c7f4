//! The base URLs of Gemini, Vertex AI and Bedrock.
//!
//! A variable is pointed at the sidecar only if the app is sure to keep working. Otherwise it is
//! left alone, and the user gets a warning.

use crate::intercept::http::cloud::{AwsSettings, Cloud, NO_CREDENTIALS, VERTEX_MARK};

/// `REGION` and `LOCATION` are placeholders, which the sidecar fills in for each request.
const BEDROCK: &str = "https://bedrock-runtime.REGION.amazonaws.com";
const VERTEX: &str = "https://LOCATION-aiplatform.googleapis.com";
const GEMINI: &str = "https://generativelanguage.googleapis.com";
/// Redirected only if the user has set them. They belong to LiteLLM and to Anthropic's SDK on
/// Azure.
const WITHOUT_DEFAULT: [&str; 2] = ["GEMINI_API_BASE", "ANTHROPIC_FOUNDRY_BASE_URL"];

pub const OF_AWS_SDKS: &str = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME";

pub struct Base {
    pub variable: &'static str,
    pub url: String,
    pub cloud: Cloud,
}

#[derive(Default)]
pub struct Bases {
    pub found: Vec<Base>,
    /// Why calls to a provider that seems to be in use will bypass the sidecar.
    pub warnings: Vec<String>,
}

/// Gives the value of an environment variable that is not blank.
type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Bases {
    pub fn find(value_of: Environment<'_>, aws: &AwsSettings) -> Self {
        let mut bases = Self::default();
        bases.add_google(value_of);
        for variable in WITHOUT_DEFAULT {
            if let Some(url) = value_of(variable) {
                bases.add(variable, url, Cloud::Unknown);
            }
        }
        let given = value_of("ANTHROPIC_VERTEX_BASE_URL");
        let cloud = Cloud::Vertex { regional: given.is_none() };
        bases.add("ANTHROPIC_VERTEX_BASE_URL", given.unwrap_or(format!("{VERTEX}/v1")), cloud);
        let of_boto = value_of(OF_AWS_SDKS).or_else(|| value_of("AWS_ENDPOINT_URL"));
        bases.add_bedrock(OF_AWS_SDKS, of_boto, aws);
        bases.add_bedrock(
            "ANTHROPIC_BEDROCK_BASE_URL",
            value_of("ANTHROPIC_BEDROCK_BASE_URL"),
            aws,
        );
        bases.warnings.dedup();
        bases
    }

    fn add(&mut self, variable: &'static str, url: String, cloud: Cloud) {
        self.found.push(Base { variable, url, cloud });
    }

    /// When given a base URL, Google's SDK stops taking the Vertex AI project from the login. So
    /// Vertex AI is redirected by default only if `GOOGLE_CLOUD_PROJECT` is set.
    fn add_google(&mut self, value_of: Environment<'_>) {
        let has_project = value_of("GOOGLE_CLOUD_PROJECT").is_some();
        let switches = ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE"];
        let lacks_project =
            !has_project && switches.into_iter().filter_map(value_of).any(|it| is_true(&it));
        for (variable, usual, cloud, is_safe) in [
            ("GOOGLE_GEMINI_BASE_URL", GEMINI, Cloud::Gemini, !lacks_project),
            ("GOOGLE_VERTEX_BASE_URL", VERTEX, Cloud::Vertex { regional: true }, has_project),
        ] {
            match value_of(variable) {
                Some(url) if url.ends_with(".googleapis.com") => {
                    self.add(variable, url + VERTEX_MARK, Cloud::Vertex { regional: false });
                }
                Some(url) => self.add(variable, url, Cloud::Unknown),
                None if is_safe => self.add(variable, [usual, VERTEX_MARK].concat(), cloud),
                None => {}
            }
        }
        if lacks_project && value_of("GOOGLE_GEMINI_BASE_URL").is_none() {
            let warning =
                "calls to Gemini on Vertex AI go past the sidecar; export GOOGLE_CLOUD_PROJECT";
            self.warnings.push(warning.to_owned());
        }
    }

    fn add_bedrock(&mut self, variable: &'static str, given: Option<String>, aws: &AwsSettings) {
        // A local emulator accepts the caller's own signature, so the sidecar needs no credentials
        // for it.
        let is_local = given.as_ref().is_some_and(|url| url.starts_with("http://"));
        let obstacle = if given.is_none() && aws.has_special_endpoint() {
            format!("the AWS settings name a special endpoint; export its URL as {variable}")
        } else if given.is_none() && aws.has_bearer_token() && aws.region().is_none() {
            "a bearer token does not tell its region; export AWS_REGION".to_owned()
        } else if is_local || aws.has_bearer_token() || aws.credentials().is_some() {
            let cloud = Cloud::Bedrock { regional: given.is_none() };
            return self.add(variable, given.unwrap_or(BEDROCK.into()), cloud);
        } else {
            NO_CREDENTIALS.to_owned()
        };
        let is_led = self.found.iter().any(|base| matches!(base.cloud, Cloud::Bedrock { .. }));
        if given.is_some() || (aws.is_in_use() && !is_led) {
            self.warnings.push(format!("any calls to Bedrock go past the sidecar: {obstacle}"));
        }
    }
}

fn is_true(value: &str) -> bool {
    value == "1" || value.eq_ignore_ascii_case("true")
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTO: &str = OF_AWS_SDKS;
    const KEYS: &str = "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b";

    /// The upstream of `variable` in this environment, and the warnings.
    fn found(variable: &str, environment: &str) -> (Option<String>, String) {
        let pairs = environment.split(' ').filter_map(|pair| pair.split_once('='));
        let value_of = |name: &str| pairs.clone().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let aws = AwsSettings::of_variables(pairs.clone().map(|it| (it.0.into(), it.1.into())));
        let bases = Bases::find(&value_of, &aws);
        let base = bases.found.into_iter().find(|base| base.variable == variable);
        (base.map(|base| base.url), bases.warnings.join("\n"))
    }

    #[test]
    fn bedrock_is_led_through_the_sidecar_only_where_its_calls_will_be_accepted() {
        for (environment, url) in [
            (KEYS, BEDROCK),
            ("AWS_BEARER_TOKEN_BEDROCK=t AWS_DEFAULT_REGION=eu-west-1", BEDROCK),
            ("AWS_ENDPOINT_URL=http://localhost:4566", "http://localhost:4566"),
        ] {
            assert_eq!(found(BOTO, environment), (Some(url.to_owned()), String::new()));
        }
        assert_eq!(found(BOTO, "AWS_CA_BUNDLE=roots.pem"), (None, String::new()));
        for (environment, remedy) in [
            ("AWS_PROFILE=sso", "export-credentials"),
            (&format!("{BOTO}=https://private.invalid"), "export-credentials"),
            ("AWS_BEARER_TOKEN_BEDROCK=t", "export AWS_REGION"),
            (&format!("{KEYS} AWS_USE_FIPS_ENDPOINT=True"), BOTO),
        ] {
            let (url, warning) = found(BOTO, environment);
            assert!(url.is_none() && warning.contains(remedy), "{environment}: {warning}");
        }
    }

    #[test]
    fn vertex_is_led_through_it_only_where_the_sdk_will_know_its_project() {
        let vertex = |environment| found("GOOGLE_VERTEX_BASE_URL", environment);
        assert!(vertex("GOOGLE_CLOUD_PROJECT=p").0.unwrap().ends_with(VERTEX_MARK));
        assert_eq!(vertex("GOOGLE_VERTEX_BASE_URL=http://gateway").0.unwrap(), "http://gateway");
        assert_eq!(vertex(""), (None, String::new()));
        assert!(found("GOOGLE_GEMINI_BASE_URL", "").0.unwrap().ends_with(VERTEX_MARK));
        let (url, warning) = found("GOOGLE_GEMINI_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI=True");
        assert!(url.is_none() && warning.contains("export GOOGLE_CLOUD_PROJECT"));
    }
}
