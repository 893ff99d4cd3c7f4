//! A bus's address, and the settings for connecting to it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::amqp::AmqpAddress;
use crate::model::Namespace;

/// Its `Display` never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `host:port`, separated by commas.
    Kafka {
        brokers: String,
    },
    Amqp(Box<AmqpAddress>),
    Kinesis {
        region: String,
    },
}

impl Address {
    /// The full URL, for connecting. Never print or log it.
    pub fn url_with_password(&self) -> String {
        match self {
            Self::Amqp(address) => address.url.clone(),
            other => other.to_string(),
        }
    }

    /// Whether a tap can read the user's messages from before it started.
    pub fn keeps_the_past(&self) -> bool {
        !matches!(self, Self::Amqp(_))
    }

    /// The side effects that a tap has on this kind of bus, as warnings for the operator.
    pub fn cautions(&self) -> &'static [&'static str] {
        match self {
            Self::Kafka { .. } => &[],
            Self::Amqp(_) => &[
                "A tapped exchange routes every message to the tap's queue, so mandatory messages \
                 are not returned and its alternate exchange gets nothing while you watch. The \
                 firehose, which a glob such as --topic 'orders*' uses, changes no routing.",
                "A direct exchange is tapped one routing key at a time: --topic EXCHANGE/KEY.",
            ],
            Self::Kinesis { .. } => {
                &["Polling takes one of the five reads a second that each shard shares among its \
                 consumers. Raise -X poll.interval, or use -X fanout.consumer=NAME to take none."]
            }
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { brokers } => write!(f, "kafka://{brokers}"),
            Self::Amqp(address) => address.fmt(f),
            Self::Kinesis { region } => write!(f, "kinesis://{region}"),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    /// The errors do not repeat the URL, which may hold a password.
    fn from_str(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("kafka", url.trim()));
        match scheme.to_ascii_lowercase().as_str() {
            "kafka" => Self::kafka(rest),
            "amqp" | "amqps" => Ok(Self::Amqp(Box::new(url.trim().parse()?))),
            "kinesis" => Self::kinesis(rest),
            _ => {
                Err("the bus URL must be kafka://HOST:PORT, amqp://HOST or kinesis://REGION".into())
            }
        }
    }
}

impl Address {
    fn kinesis(rest: &str) -> Result<Self, String> {
        let region = rest.trim_end_matches('/').to_ascii_lowercase();
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err("a Kinesis URL names only a region, such as kinesis://eu-west-1; \
                        credentials and AWS_ENDPOINT_URL come from the environment"
                .into());
        }
        Ok(Self::Kinesis { region })
    }

    fn kafka(rest: &str) -> Result<Self, String> {
        if rest.contains('@') {
            return Err(
                "a Kafka URL takes no credentials; use -X sasl.username and -X sasl.password"
                    .into(),
            );
        }
        let brokers: Vec<_> = rest.trim_end_matches('/').split(',').map(str::trim).collect();
        let well_formed = |broker: &&str| {
            let (host, port) = match broker.rsplit_once(':') {
                Some(parts) if !broker.ends_with(']') => parts,
                _ => (*broker, "9092"),
            };
            let legal = |c: char| c.is_ascii_alphanumeric() || ".-_[]:%".contains(c);
            !host.is_empty() && host.chars().all(legal) && port.parse::<u16>().is_ok()
        };
        if !brokers.iter().all(well_formed) {
            return Err(
                "the bus URL must list brokers as HOST:PORT, separated by commas".to_owned()
            );
        }
        Ok(Self::Kafka { brokers: brokers.join(",") })
    }
}

/// Settings for the bus's client. Its `Debug` shows their names only.
#[derive(Clone, Default)]
pub struct ClientSettings {
    pub values: BTreeMap<String, String>,
    /// The prefix of the tap's consumer group, for clients that require a group id.
    pub group_prefix: Option<String>,
    /// Identifies faultdeck's own topics, which a bus may read differently from the user's.
    #[cfg_attr(not(feature = "kinesis"), allow(dead_code, reason = "only Kinesis does"))]
    pub namespace: Namespace,
}

impl fmt::Debug for ClientSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_read_with_or_without_a_scheme() {
        for (given, expected) in [
            ("a:1", "kafka://a:1"),
            ("KAFKA://a:1, b:2/", "kafka://a:1,b:2"),
            ("[::1]:9092", "kafka://[::1]:9092"),
            ("localhost", "kafka://localhost"),
            ("amqp://me:hunter2@a/", "amqp://a:5672"),
            ("AMQPS://me:hun%2Fter2@[::1]/team?heartbeat=5", "amqps://[::1]:5671/team"),
            ("Kinesis://EU-west-1/", "kinesis://eu-west-1"),
        ] {
            let address: Address = given.parse().unwrap();
            assert_eq!(address.to_string(), expected);
            assert!(!format!("{address:?}").contains("ter2"));
            assert_eq!(address.url_with_password().parse(), Ok(address));
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_repeating_it() {
        for given in [
            "kafka://me:hunter2@a:1",
            "http://me:hunter2@a",
            "a:hunter2",
            "",
            "a:1,",
            "amqp://me:12/hunter2@a",
            "amqp://me:12?hunter2@a",
            "amqp://me:#hunter2@a",
            "amqp://me:hunter2",
            "kinesis://key:hunter2@eu-west-1",
        ] {
            assert!(!given.parse::<Address>().unwrap_err().contains("hunter2"));
        }
    }
}
