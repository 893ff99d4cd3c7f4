//! The SDK's client, our settings for it, and its errors in plain words.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kinesis::config::StalledStreamProtectionConfig;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};

use crate::bus::plumbing::{Settings, within};
use crate::bus::{ClientSettings, TopicSpec};
use crate::model::time::parse_duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// A shard answers five polls a second, for all its readers together.
pub const FASTEST_POLL: Duration = Duration::from_millis(200);
const POLL_INTERVAL: &str = "poll.interval";
const FAN_OUT: &str = "fanout.consumer";
const CREATE: &str = "create.streams";
const CHECKPOINTS: &str = "checkpoint.dir";
const ENDPOINT: &str = "endpoint.url";

pub struct Options {
    pub poll_interval: Option<Duration>,
    /// The name to register for enhanced fan-out.
    consumer: Option<String>,
    own_streams: [String; 3],
    pub creates_streams: bool,
    pub checkpoints: Option<PathBuf>,
    endpoint: Option<String>,
}

impl Options {
    pub fn read(client: &ClientSettings) -> Result<Self> {
        let known = [POLL_INTERVAL, FAN_OUT, CREATE, CHECKPOINTS, ENDPOINT];
        let settings = Settings::check(client, "Kinesis", &known)?;
        let interval = |text: &str| {
            parse_duration(text)
                .ok()
                .filter(|it| (FASTEST_POLL..=Duration::from_secs(60)).contains(it))
        };
        let flag = |text: &str| text.to_lowercase().parse().ok();
        Ok(Self {
            poll_interval: settings.read(POLL_INTERVAL, "from 200ms to 60s", interval)?,
            consumer: settings.text(FAN_OUT).map(str::to_owned),
            own_streams: TopicSpec::own(&client.namespace).map(|topic| topic.name),
            creates_streams: settings.read(CREATE, "true or false", flag)?.unwrap_or(false),
            checkpoints: settings.text(CHECKPOINTS).map(PathBuf::from),
            endpoint: settings.text(ENDPOINT).map(str::to_owned),
        })
    }

    /// The consumer name under which to read a stream by enhanced fan-out. Our own streams are
    /// always polled, because every process reads them, and a second subscription under one name
    /// takes the shard from the first.
    pub fn consumer_of(&self, stream: &str) -> Option<&str> {
        self.consumer.as_deref().filter(|_| !self.is_own(stream))
    }

    pub fn is_own(&self, stream: &str) -> bool {
        self.own_streams.iter().any(|own| own == stream)
    }
}

pub struct Client {
    pub region: String,
    pub options: Options,
    /// The client for requests about streams. It retries by itself.
    pub admin: aws_sdk_kinesis::Client,
    /// The client for records, with retries off. A blind retry could store a record twice, or use
    /// up the quota of a throttled shard.
    pub data: aws_sdk_kinesis::Client,
}

impl Client {
    pub async fn connect(region: String, options: Options) -> Result<Self> {
        let http = aws_smithy_http_client::Builder::new()
            .tls_provider(Provider::Rustls(CryptoMode::Ring))
            .build_https();
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(3))
            .operation_attempt_timeout(CALL_TIMEOUT);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(region.clone()))
            .http_client(http)
            // A subscription to a quiet shard is silent for seconds on end.
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .timeout_config(timeouts.build());
        // Unit tests cannot set the environment, and must never find a real account in it.
        if cfg!(test) {
            loader = loader.empty_test_environment().test_credentials();
        }
        if let Some(endpoint) = &options.endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        let admin = aws_sdk_kinesis::Client::new(&loader.load().await);
        let once = admin.config().to_builder().retry_config(RetryConfig::disabled());
        let data = aws_sdk_kinesis::Client::from_conf(once.build());
        let probe = async {
            match admin.list_streams().limit(1).send().await {
                // A denied or throttled call still proves the address and the credentials, and the
                // right to list streams may not be needed.
                Err(error) if !is_denied(&error) && !is_throttled(&error) => Err(explain(&error)),
                _ => Ok(()),
            }
        };
        within(CONNECT_TIMEOUT, probe)
            .await
            .with_context(|| format!("cannot connect to kinesis://{region}"))?;
        Ok(Self { region, options, admin, data })
    }
}

pub fn is_missing(error: &impl ProvideErrorMetadata) -> bool {
    error.code() == Some("ResourceNotFoundException")
}

fn is_denied(error: &impl ProvideErrorMetadata) -> bool {
    error.code() == Some("AccessDeniedException")
}

pub fn is_throttled(error: &impl ProvideErrorMetadata) -> bool {
    matches!(
        error.code(),
        Some(
            "ProvisionedThroughputExceededException"
                | "LimitExceededException"
                | "KMSThrottlingException"
                | "ThrottlingException"
        )
    )
}

pub fn explain<E, R>(error: &SdkError<E, R>) -> anyhow::Error
where
    E: Error + ProvideErrorMetadata + 'static,
    R: std::fmt::Debug + 'static,
{
    let causes: Vec<_> =
        std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source())
            .map(ToString::to_string)
            .collect();
    let root = causes.last().map_or("", String::as_str);
    match error.code() {
        // The message of this one can quote the signed request, session token and all.
        Some(code @ ("InvalidSignatureException" | "UnrecognizedClientException")) => {
            anyhow!("AWS refused the credentials ({code}); check them, and this machine's clock")
        }
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or("no reason was given")),
        None if causes.iter().any(|cause| cause.contains("credential")) => {
            anyhow!("no usable AWS credentials were found; set AWS_PROFILE or AWS_ACCESS_KEY_ID")
        }
        None => anyhow!("{root}; check the region and AWS_ENDPOINT_URL"),
    }
}

pub trait Explained<T> {
    fn explained(self) -> Result<T>;
}

impl<T, E, R> Explained<T> for Result<T, SdkError<E, R>>
where
    E: Error + ProvideErrorMetadata + 'static,
    R: std::fmt::Debug + 'static,
{
    fn explained(self) -> Result<T> {
        self.map_err(|error| explain(&error))
    }
}

/// Exponential backoff with jitter, so that readers do not retry in step.
pub fn backoff(first: Duration, failures: u32) -> Duration {
    let longest = Duration::from_secs(10).max(first);
    (first * (1 << failures.min(8))).min(longest).mul_f64(0.75 + fastrand::f64() / 2.0)
}
