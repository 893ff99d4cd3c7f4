//! What each naive agent does with an event.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::Naive;
use crate::demo::event::{Incoming, Outgoing};
use crate::demo::role::Role;
use crate::demo::runtime::CallError;
use crate::demo::world::{Task, Tool};

const ATTEMPTS: u32 = 3;
const ANALYSIS_ATTEMPTS: u32 = 8;

/// Mistake: no pause between attempts, and no limit on how many calls are being retried.
async fn retry<F>(call: impl Fn() -> F) -> Result<Value, CallError>
where
    F: Future<Output = Result<Value, CallError>>,
{
    for _ in 1..ATTEMPTS {
        if let Ok(answer) = call().await {
            return Ok(answer);
        }
    }
    call().await
}

impl Naive {
    pub(super) async fn work(&self, event: &Incoming) -> Result<Outgoing> {
        let payload = &event.payload;
        Ok(match self.agent.role {
            Role::Extractor => {
                Outgoing::to(Role::Analyzer, "extracted", self.ask(event, Task::Extract).await?)
            }
            Role::Analyzer => self.analyze(event).await?,
            Role::Validator => {
                let mut verdict = self.ask(event, Task::Validate).await?;
                verdict["invoice"] = payload["invoice"].clone();
                Outgoing::to(Role::Corrector, "verdict", verdict)
            }
            Role::Corrector if payload["verdict"] == "accepted" => {
                Outgoing::to(Role::Payment, "approved", json!({"invoice": payload["invoice"]}))
            }
            // Mistake: it corrects for as long as the validator objects.
            Role::Corrector => {
                Outgoing::to(Role::Validator, "draft", self.ask(event, Task::Correct).await?)
            }
            Role::Enricher => {
                // Mistake: without this one service, no lead gets any further.
                let (lead, tool) = (&payload["lead"], Tool::Company);
                let request = json!({"domain": lead["domain"]});
                let company = retry(|| self.agent.use_tool(event, tool, &request)).await?;
                Outgoing::to(Role::Scorer, "enriched", json!({"lead": lead, "company": company}))
            }
            Role::Scorer => {
                let score = &self.ask(event, Task::Score).await?["score"];
                Outgoing::result("scored", json!({"lead": payload["lead"], "score": score}))
            }
            Role::Saga => self.drive_order(event)?,
            Role::Payment if event.type_name == "approved" => {
                let receipt = self.act(event, Tool::Charge, &payload["invoice"]).await?;
                Outgoing::result("paid", receipt)
                    .with_effect(Tool::Charge.effect(&event.conversation))
            }
            Role::Inventory | Role::Payment | Role::Shipping => {
                let tool = Tool::commanded_by(&event.type_name).context("an unknown command")?;
                match self.act(event, tool, &payload["order"]).await {
                    Ok(receipt) => Outgoing::to(Role::Saga, tool.done(), receipt)
                        .with_effect(tool.effect(&event.conversation)),
                    Err(error) => {
                        Outgoing::to(Role::Saga, tool.failed(), json!({"error": error.to_string()}))
                    }
                }
            }
        })
    }

    /// Mistake: it would wait for the model for ever, and believes whatever it says.
    async fn ask(&self, event: &Incoming, task: Task) -> Result<Value, CallError> {
        let prompt = task.prompt(&event.payload);
        retry(|| self.agent.ask(event, &prompt)).await
    }

    /// Mistake: with no idempotency key, the provider takes every attempt for a new request.
    async fn act(&self, event: &Incoming, tool: Tool, item: &Value) -> Result<Value, CallError> {
        let request = json!({"reference": event.conversation, "cents": item["cents"]});
        retry(|| self.agent.use_tool(event, tool, &request)).await
    }

    async fn analyze(&self, event: &Incoming) -> Result<Outgoing> {
        let invoice = &event.payload["invoice"];
        let confidence = event.payload["confidence"].as_f64().context("confidence is no number")?;
        let (mut prompt, vendor) = (Vec::new(), json!({"vendor": invoice["vendor"]}));
        for _ in 0..ANALYSIS_ATTEMPTS {
            // Mistake: when the tool fails the whole step starts over, with a longer prompt.
            prompt.extend(Task::Assess.prompt(&event.payload));
            if let Ok(opinion) = self.agent.ask(event, &prompt).await
                && let Ok(history) = self.agent.use_tool(event, Tool::VendorHistory, &vendor).await
            {
                let is_doubtful = confidence < 0.75 || history["disputed"] == true;
                let risk = if is_doubtful { &json!("high") } else { &opinion["risk"] };
                let draft = json!({"invoice": invoice, "risk": risk});
                return Ok(Outgoing::to(Role::Validator, "draft", draft));
            }
        }
        bail!("the analysis failed {ANALYSIS_ATTEMPTS} times")
    }

    fn drive_order(&self, event: &Incoming) -> Result<Outgoing> {
        let order = self.recall(event, |conversation| {
            if event.type_name == "order_placed" {
                conversation.order = Some(event.payload["order"].clone());
            }
            conversation.order.clone()
        });
        // Mistake: it takes for granted that `order_placed` comes first.
        let order = json!({"order": order.context("no such order")?});
        Ok(match event.type_name.as_str() {
            "order_placed" => Outgoing::result("order_opened", order),
            "order_confirmed" => Outgoing::to(Role::Inventory, "reserve", order),
            "reserved" => Outgoing::to(Role::Payment, "charge", order),
            "charged" => Outgoing::to(Role::Shipping, "ship", order),
            "shipped" => Outgoing::result("order_completed", order),
            // Mistake: the stock stays reserved, and the customer charged.
            _ => Outgoing::result("order_failed", order),
        })
    }
}
