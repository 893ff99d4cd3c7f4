//! What each hardened agent does with an event that is valid, new and in order.
//! An error here sends the event to the dead-letter queue.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::saga::{self, Saga};
use super::{Hardened, State, fallback};
use crate::demo::event::{Incoming, Outgoing};
use crate::demo::role::Role;
use crate::demo::runtime::CallError;
use crate::demo::world::{Task, Tool};

const MODEL_TIMEOUT: Duration = Duration::from_secs(5);

impl Hardened {
    pub(super) async fn work(&self, event: &Incoming, state: &mut State) -> Result<Outgoing> {
        let payload = &event.payload;
        Ok(match (self.agent.role, event.type_name.as_str()) {
            (Role::Extractor, "invoice_received") => {
                Outgoing::to(Role::Analyzer, "extracted", self.ask(event, Task::Extract).await?)
            }
            (Role::Analyzer, "extracted") => self.analyze(event).await?,
            (Role::Validator, "draft") => {
                let mut verdict = self.ask(event, Task::Validate).await?;
                verdict["invoice"] = payload["invoice"].clone();
                Outgoing::to(Role::Corrector, "verdict", verdict)
            }
            (Role::Corrector, "verdict") => self.correct(event, state).await?,
            (Role::Enricher, "lead_received") => self.enrich(event).await,
            (Role::Scorer, "enriched" | "unenriched") => self.score(event).await,
            (Role::Saga, "order_placed") if state.saga.is_none() => {
                state.saga = Some(Saga::new(payload["order"].clone()));
                Outgoing::result("order_opened", payload.clone())
            }
            (Role::Saga, news) => state.saga.as_mut().context("no such order")?.advance(news)?,
            (Role::Payment, "approved") => {
                let receipt = self.act(event, Tool::Charge, &payload["invoice"], state).await?;
                Outgoing::result("paid", receipt)
                    .with_effect(Tool::Charge.effect(&event.conversation))
            }
            (Role::Inventory, "reserve" | "release")
            | (Role::Payment, "charge" | "refund")
            | (Role::Shipping, "ship") => self.obey(event, state).await?,
            (role, type_name) => bail!("{} has no use for `{type_name}`", role.name()),
        })
    }

    async fn ask(&self, event: &Incoming, task: Task) -> Result<Value, CallError> {
        let prompt = task.prompt(&event.payload);
        let ask = || async {
            let answer = tokio::time::timeout(MODEL_TIMEOUT, self.agent.ask(event, &prompt)).await;
            answer.unwrap_or_else(|_| Err(CallError::timeout(MODEL_TIMEOUT)))
        };
        self.retries.read(ask).await
    }

    async fn look_up(&self, event: &Incoming, tool: Tool, request: Value) -> Option<Value> {
        self.retries.read(|| self.agent.use_tool(event, tool, &request)).await.ok()
    }

    /// Only the call that failed is tried again, so a slow tool costs no tokens.
    async fn analyze(&self, event: &Incoming) -> Result<Outgoing> {
        let invoice = &event.payload["invoice"];
        let opinion = self.ask(event, Task::Assess).await?;
        let history =
            self.look_up(event, Tool::VendorHistory, json!({"vendor": invoice["vendor"]})).await;
        let risk = match history.and_then(|history| history["disputed"].as_bool()) {
            None => &json!(fallback::RISK),
            Some(true) => &json!("high"),
            Some(false) if event.payload["confidence"].as_f64() < Some(0.75) => &json!("high"),
            Some(false) => &opinion["risk"],
        };
        Ok(Outgoing::to(Role::Validator, "draft", json!({"invoice": invoice, "risk": risk})))
    }

    async fn correct(&self, event: &Incoming, state: &mut State) -> Result<Outgoing> {
        let (invoice, reason) = (&event.payload["invoice"], &event.payload["reason"]);
        if event.payload["verdict"] == "accepted" {
            return Ok(Outgoing::to(Role::Payment, "approved", json!({"invoice": invoice})));
        }
        Ok(match state.rounds.begin(reason.as_str().unwrap_or_default()) {
            Ok(()) => Outgoing::to(Role::Validator, "draft", self.ask(event, Task::Correct).await?),
            Err(why) => Outgoing::result("escalated", json!({"invoice": invoice, "why": why})),
        })
    }

    async fn enrich(&self, event: &Incoming) -> Outgoing {
        let lead = &event.payload["lead"];
        let company = self.look_up(event, Tool::Company, json!({"domain": lead["domain"]})).await;
        match company.filter(|company| company["employees"].is_u64()) {
            Some(company) => {
                Outgoing::to(Role::Scorer, "enriched", json!({"lead": lead, "company": company}))
            }
            None => Outgoing::to(Role::Scorer, "unenriched", json!({"lead": lead})),
        }
    }

    async fn score(&self, event: &Incoming) -> Outgoing {
        let lead = &event.payload["lead"];
        let answer = match event.type_name.as_str() {
            "enriched" => self.ask(event, Task::Score).await.ok(),
            _ => None,
        };
        let (score, method) = fallback::score(answer.as_ref(), lead);
        Outgoing::result("scored", json!({"lead": lead, "score": score, "method": method}))
    }

    /// Carries out a command of the saga, and tells it how that went.
    async fn obey(&self, event: &Incoming, state: &mut State) -> Result<Outgoing> {
        let tool = Tool::commanded_by(&event.type_name).context("an unknown command")?;
        Ok(match self.act(event, tool, &event.payload["order"], state).await {
            Ok(receipt) => Outgoing::to(Role::Saga, tool.done(), receipt)
                .with_effect(tool.effect(&event.conversation)),
            Err(error) => {
                Outgoing::to(Role::Saga, tool.failed(), json!({"error": error.to_string()}))
            }
        })
    }

    /// The provider's key names the effect, so it is the same in every attempt and every life.
    async fn act(
        &self,
        event: &Incoming,
        tool: Tool,
        item: &Value,
        state: &mut State,
    ) -> Result<Value, CallError> {
        let mut request = json!({
            "reference": event.conversation,
            "cents": item["cents"],
            "idempotency_key": tool.effect(&event.conversation),
        });
        let answer = if saga::is_compensation(tool) {
            request["undoes"] = json!(state.receipt);
            self.retries.insist(|| self.agent.use_tool(event, tool, &request)).await
        } else {
            self.retries.write(|| self.agent.use_tool(event, tool, &request)).await?
        };
        state.receipt = answer["receipt"].as_str().map(str::to_owned);
        Ok(json!({"receipt": state.receipt}))
    }
}
