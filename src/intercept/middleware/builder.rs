//! Setting an interceptor up.

use std::sync::Arc;

use compact_str::format_compact;

use super::{Interceptor, SetupError};
use crate::bus::{Address, ClientSettings};
use crate::control::{Capabilities, Secret};
use crate::intercept::controller::{Handle, Settings};
use crate::intercept::engine::Engine;
use crate::model::{FaultKind, Limitation, Namespace, Point, Text};

/// Whether the middleware applies a kind of fault.
#[derive(PartialEq)]
enum Support {
    ByDefault,
    /// Only if [`Builder::allow`] names it.
    OnRequest,
    Never,
}

fn support(kind: FaultKind) -> Support {
    match kind {
        FaultKind::Latency
        | FaultKind::Drift
        | FaultKind::Set
        | FaultKind::Malformed
        | FaultKind::Drop
        | FaultKind::Duplicate
        | FaultKind::Reorder
        | FaultKind::Error
        | FaultKind::TokenBloat
        | FaultKind::LostAck
        | FaultKind::Hang => Support::ByDefault,
        FaultKind::Crash => Support::OnRequest,
        // These need a provider's own shapes, which only the sidecar knows.
        FaultKind::RateLimit
        | FaultKind::Truncate
        | FaultKind::SlowStream
        | FaultKind::BadToolCall
        | FaultKind::StopEarly
        | FaultKind::RepeatToolCall => Support::Never,
    }
}

/// Settings for an [`Interceptor`].
///
/// The bus, the namespace and the secret default to the variables `FAULTDECK_CONTROL_BUS` or
/// `FAULTDECK_BUS`, `FAULTDECK_NAMESPACE` and `FAULTDECK_SECRET`. With no bus the interceptor does
/// nothing, so the same build can run where no faults are wanted.
#[must_use]
pub struct Builder {
    agent: Text,
    instance: Text,
    bus: Option<String>,
    client: ClientSettings,
    namespace: Option<String>,
    secret: Option<Result<Secret, String>>,
    allowed: Option<Vec<String>>,
    points: Vec<Point>,
    publishes_bodies: bool,
    sends_receipts: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Builder {
    pub(super) fn new(agent: &str) -> Self {
        Self {
            agent: agent.into(),
            instance: format_compact!("{:08x}", fastrand::u32(..)),
            bus: variable("FAULTDECK_CONTROL_BUS").or_else(|| variable("FAULTDECK_BUS")),
            client: ClientSettings::default(),
            namespace: variable("FAULTDECK_NAMESPACE"),
            secret: variable("FAULTDECK_SECRET").map(|text| Secret::new(&text)),
            allowed: None,
            points: Point::ALL.to_vec(),
            publishes_bodies: false,
            sends_receipts: false,
        }
    }

    /// The broker that holds the control topics, such as `kafka://localhost:9092`.
    pub fn bus(mut self, url: &str) -> Self {
        self.bus = Some(url.to_owned());
        self
    }

    /// A setting for the bus's client, as `-X` takes them.
    pub fn client_setting(mut self, key: &str, value: &str) -> Self {
        self.client.values.insert(key.to_owned(), value.to_owned());
        self
    }

    /// The prefix of the control, status and events topics; `faultdeck` by default.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.to_owned());
        self
    }

    /// Obey only commands that are signed with this shared secret.
    pub fn secret(mut self, secret: &str) -> Self {
        self.secret = Some(Secret::new(secret));
        self
    }

    /// Refuse every kind of fault but these. `"*"`, the default, is all but `crash`, which only
    /// an agent that calls [`Interceptor::should_crash`] can allow.
    pub fn allow<'a>(mut self, kinds: impl IntoIterator<Item = &'a str>) -> Self {
        self.allowed = Some(kinds.into_iter().map(str::to_owned).collect());
        self
    }

    /// Publish requests, responses and changed messages as text, not only as fingerprints.
    pub fn publish_bodies(mut self, publish: bool) -> Self {
        self.publishes_bodies = publish;
        self
    }

    /// Report the id of each consumed message, so that one that needs no answer is not reported as
    /// lost.
    pub fn send_receipts(mut self, send: bool) -> Self {
        self.sends_receipts = send;
        self
    }

    /// Replaces the random suffix of the interceptor's id.
    pub(crate) fn instance(mut self, instance: &str) -> Self {
        self.instance = instance.into();
        self
    }

    /// Limits the points at which faults apply, for an agent whose other traffic uses a sidecar.
    pub(crate) fn points(mut self, points: &[Point]) -> Self {
        self.points = points.to_vec();
        self
    }

    /// Sets the bus, its client settings and the secret, overriding the environment.
    pub(crate) fn connection(
        mut self,
        address: &Address,
        client: &ClientSettings,
        secret: Option<&Secret>,
    ) -> Self {
        (self.bus, self.client, self.secret) =
            (Some(address.url_with_password()), client.clone(), secret.cloned().map(Ok));
        self
    }

    /// Returns at once and connects in the background, trying again for as long as it takes.
    ///
    /// # Errors
    /// If a setting is not valid.
    pub fn start(self) -> Result<Interceptor, SetupError> {
        let is_default = |kind: &FaultKind| support(*kind) == Support::ByDefault;
        let mut kinds = Vec::new();
        for name in self.allowed.unwrap_or_else(|| vec!["*".to_owned()]) {
            match name.as_str() {
                "*" => kinds.extend(FaultKind::ALL.into_iter().filter(is_default)),
                name => kinds.push(name.parse().map_err(SetupError::new)?),
            }
        }
        let is_possible = |kind: &FaultKind| support(*kind) != Support::Never;
        let kinds = FaultKind::ALL.into_iter().filter(|it| kinds.contains(it) && is_possible(it));
        let kinds = kinds.collect();
        let namespace = self
            .namespace
            .map(|name| name.parse::<Namespace>())
            .transpose()
            .map_err(SetupError::new)?;
        let secret = self.secret.transpose().map_err(SetupError::new)?;
        let engine = Engine::new(self.publishes_bodies);
        let sends_receipts = self.sends_receipts;
        let Some(url) = self.bus else {
            return Ok(Interceptor { engine, connection: None, sends_receipts });
        };
        let settings = Settings {
            instance: self.instance,
            address: url.parse().map_err(SetupError::new)?,
            client: self.client,
            namespace: namespace.unwrap_or_default(),
            secret,
            capabilities: Capabilities {
                agent: self.agent,
                kinds,
                points: self.points,
                limitations: vec![Limitation::no_disconnect()],
            },
            serves_fleet: false,
        };
        let handle = Handle::start(settings, &engine).map_err(SetupError::new)?;
        Ok(Interceptor { engine, connection: Some(Arc::new(handle)), sends_receipts })
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
