//! Makes librdkafka clients from the user's settings, and collects their connection errors.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::ffi::{self, Isolation};
use super::token::TokenCommand;
use crate::bus::ClientSettings;

/// A setting that faultdeck handles itself, and does not pass to librdkafka.
const TOKEN_COMMAND: &str = "sasl.oauthbearer.token.command";
/// With these on, a tap would commit offsets or create topics.
const ALWAYS_OFF: [&str; 3] =
    ["enable.auto.commit", "auto.commit.enable", "allow.auto.create.topics"];

#[derive(Clone)]
pub struct Clients {
    brokers: String,
    settings: BTreeMap<String, String>,
    group_prefix: String,
    token_command: Option<Arc<TokenCommand>>,
    /// The broker is librdkafka's mock, which lacks some of Kafka.
    pub embedded: bool,
}

impl Clients {
    pub fn new(brokers: &str, given: &ClientSettings) -> Result<Self> {
        let mut settings = given.values.clone();
        let token_command = settings.remove(TOKEN_COMMAND).map(|line| TokenCommand::parse(&line));
        for key in ALWAYS_OFF {
            if settings.remove(key).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
                bail!("client setting {key} must stay false, because watching changes nothing");
            }
        }
        let mechanism = settings.get("sasl.mechanism").or(settings.get("sasl.mechanisms"));
        match (mechanism.map(|name| name.eq_ignore_ascii_case("OAUTHBEARER")), &token_command) {
            (Some(true), None) => {
                bail!("OAUTHBEARER needs -X {TOKEN_COMMAND}=COMMAND, which prints a token")
            }
            (None, Some(_)) => drop(settings.insert("sasl.mechanism".into(), "OAUTHBEARER".into())),
            _ => {}
        }
        // librdkafka takes these two in upper case only.
        for (_, name) in settings.iter_mut().filter(|(key, _)| key.starts_with("sasl.mechanism")) {
            name.make_ascii_uppercase();
        }
        let clients = Self {
            brokers: brokers.to_owned(),
            settings,
            group_prefix: given.group_prefix.clone().unwrap_or_else(|| "faultdeck-".to_owned()),
            token_command: token_command.transpose()?.map(Arc::new),
            embedded: false,
        };
        clients.config(&[]).create_native_config().map_err(setup_error)?;
        Ok(clients)
    }

    /// The user's settings win over `defaults`.
    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set_log_level(RDKafkaLogLevel::Info)
            .set("client.id", "faultdeck")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            // A new client drops its bootstrap connection, and waits half this long before it opens
            // the next.
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "2000");
        // The OpenSSL that is built in does not know where this system keeps its certificates.
        if !self.settings.keys().any(|key| key.starts_with("ssl.ca.")) {
            config.set("ssl.ca.location", "probe");
        }
        let given = self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in defaults.iter().copied().chain(given) {
            config.set(key, value);
        }
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub fn create<T, State: Send + Sync, X: ClientContext>(
        &self,
        defaults: &[(&str, &str)],
        state: State,
        client_of: impl FnOnce(&T) -> &Client<X>,
    ) -> Result<T>
    where
        T: FromClientConfigAndContext<Context<State>>,
    {
        let token = self.token_command.as_ref().map(|command| command.token()).transpose()?;
        let context =
            Context { token_command: self.token_command.clone(), trouble: Mutex::default(), state };
        let client: T = self.config(defaults).create_with_context(context).map_err(setup_error)?;
        // A client asks for its first token only when polled, and an admin client never is.
        if let Some(token) = token {
            ffi::set_token(client_of(&client), &token)?;
        }
        Ok(client)
    }

    /// A client with no group, for asking about the cluster.
    pub fn probe(&self) -> Result<BaseConsumer<Context>> {
        self.create(&[], (), BaseConsumer::client)
    }

    /// A response holds at most `fetch_bytes`, or else one batch, and half of that for a partition.
    pub fn tap_consumer(
        &self,
        fetch_bytes: usize,
        is_hurried: bool,
    ) -> Result<BaseConsumer<Context>> {
        let (whole, half) = (fetch_bytes.to_string(), (fetch_bytes / 2).to_string());
        let mut tuning = vec![
            ("enable.partition.eof", "true"),
            ("queued.max.messages.kbytes", "4096"),
            ("max.partition.fetch.bytes", &half),
        ];
        if is_hurried {
            tuning.push(("fetch.wait.max.ms", "5"));
        }
        // librdkafka refuses a fetch size below `message.max.bytes`.
        if !self.settings.contains_key("message.max.bytes") {
            tuning.extend([("message.max.bytes", &*whole), ("fetch.max.bytes", &whole)]);
        }
        // The tap's tracking of offsets depends on these two settings, so the user's values are
        // ignored.
        let mut clients = self.clone();
        clients.settings.remove("enable.partition.eof");
        clients.settings.retain(|key, _| !key.ends_with("auto.offset.reset"));
        // librdkafka will not assign without a group id, though the group is never joined.
        clients.consumer_with(&self.group(&format!("tap-{:08x}", fastrand::u32(..))), &tuning)
    }

    pub fn isolation(&self) -> Isolation {
        match self.settings.get("isolation.level") {
            Some(level) if level.eq_ignore_ascii_case("read_uncommitted") => Isolation::Uncommitted,
            _ => Isolation::Committed,
        }
    }

    pub fn group(&self, name: &str) -> String {
        format!("{}{name}", self.group_prefix)
    }

    pub fn consumer_in(&self, group: &str) -> Result<BaseConsumer<Context>> {
        self.consumer_with(group, &[("queued.max.messages.kbytes", "16384")])
    }

    /// The client that joins `group` and commits its offsets.
    pub fn member<State: Send + Sync>(
        &self,
        group: &str,
        state: State,
    ) -> Result<BaseConsumer<Context<State>>>
    where
        Context<State>: ConsumerContext,
    {
        // Only the range assignor gives a member the same partitions of each topic.
        let needed = [
            ("group.id", group),
            ("group.protocol", "classic"),
            ("partition.assignment.strategy", "range"),
        ];
        let mut clients = self.clone();
        clients.settings.extend(needed.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let defaults = [
            ("enable.auto.commit", "false"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            // This decides how soon a topic's new partitions are assigned.
            ("topic.metadata.refresh.interval.ms", "10000"),
        ];
        clients.create(&defaults, state, BaseConsumer::client)
    }

    fn consumer_with(&self, group: &str, tuning: &[(&str, &str)]) -> Result<BaseConsumer<Context>> {
        let defaults = [
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "earliest"),
            // The mock has no long poll: it sleeps this long whenever it has nothing.
            ("fetch.wait.max.ms", if self.embedded { "20" } else { "250" }),
            ("fetch.queue.backoff.ms", "10"),
        ];
        self.create(&[&defaults, tuning].concat(), (), BaseConsumer::client)
    }

    pub fn admin(&self) -> Result<AdminClient<Context>> {
        // The mock has no CreateTopics, but makes a topic when it is asked about one.
        let auto_create =
            ("allow.auto.create.topics", if self.embedded { "true" } else { "false" });
        self.create(&[auto_create], (), AdminClient::inner)
    }
}

/// Converts the error without the setting's value, which rdkafka would print and may be a password.
fn setup_error(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, cause, key, _) => {
            anyhow!("client setting {key}: {cause}; -X takes librdkafka's names")
        }
        KafkaError::ClientCreation(cause) => anyhow!("the client settings do not work: {cause}"),
        other => other.into(),
    }
}

#[derive(Clone, Debug)]
pub struct Trouble {
    cause: String,
    /// Trying again will not help.
    pub is_final: bool,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has = |part| self.cause.contains(part);
        let remedy = if has("certificate verify failed") {
            "; give the broker's CA with -X ssl.ca.location=FILE"
        } else if has("certificate required") || has("bad certificate") {
            "; give -X ssl.certificate.location and -X ssl.key.location"
        } else if has("SASL") && has("uthentication") {
            "; check the credentials and -X sasl.mechanism"
        } else if has("Connection refused") || has("resolve") {
            "; check the address and that the broker is running"
        } else if has("Disconnected") {
            "; check that -X security.protocol matches this listener"
        } else {
            ""
        };
        write!(f, "{}{remedy}", self.cause)
    }
}

/// The callbacks that every client needs. `State` is for those of a producer or a group member.
pub struct Context<State = ()> {
    pub state: State,
    token_command: Option<Arc<TokenCommand>>,
    trouble: Mutex<Option<Trouble>>,
}

impl<State> Context<State> {
    /// The latest connection failure. A final one, such as a bad password, is not replaced by a
    /// transient one.
    pub fn trouble(&self) -> Option<Trouble> {
        self.trouble.lock().clone()
    }

    pub fn clear_trouble(&self) {
        *self.trouble.lock() = None;
    }

    fn note(&self, reason: &str, is_final: bool) {
        // Such as "[thrd:…]: host:9092/bootstrap: Connect failed (after 0ms in state CONNECT)".
        let reason =
            reason.split_once("]: ").filter(|_| reason.starts_with('[')).map_or(reason, |(_, r)| r);
        let reason = reason
            .split_once(": ")
            .filter(|(broker, _)| broker.contains('/'))
            .map_or(reason, |(_, r)| r);
        let cause = reason.rsplit_once(" (after ").map_or(reason, |(cause, _)| cause).to_owned();
        let mut trouble = self.trouble.lock();
        if is_final || !trouble.as_ref().is_some_and(|earlier| earlier.is_final) {
            *trouble = Some(Trouble { cause, is_final });
        }
    }
}

impl<State: Send + Sync> ClientContext for Context<State> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::info!("librdkafka {facility}: {message}");
        if facility == "FAIL" {
            self.note(message, false);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{Authentication, BrokerTransportFailure, Resolve, SSL};
        tracing::warn!("librdkafka: {reason}");
        match error.rdkafka_error_code() {
            Some(Authentication | SSL) => self.note(reason, true),
            Some(BrokerTransportFailure | Resolve) => self.note(reason, false),
            _ => {}
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.token_command.as_ref().ok_or("no token command is set")?.token()?)
    }
}

impl ConsumerContext for Context {}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: &str) -> String {
        let settings = ClientSettings {
            values: [(key.into(), value.into())].into(),
            ..ClientSettings::default()
        };
        Clients::new("127.0.0.1:1", &settings).err().unwrap().to_string()
    }

    #[test]
    fn a_misspelt_setting_is_named_without_its_value() {
        let refusal = refusal("sasl.pasword", "hunter2");
        assert!(refusal.contains("sasl.pasword") && !refusal.contains("hunter2"), "{refusal}");
    }

    #[test]
    fn settings_cannot_make_the_tap_commit() {
        assert!(refusal("enable.auto.commit", "true").contains("watching changes nothing"));
    }
}
