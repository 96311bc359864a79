//! The clients: calls under way, and every state that their answers leave possible.

use std::collections::BTreeMap;

use axum::http::Request;
use lbaasd_core::plugin::Command;
use serde_json::Value;

use super::api_client::ApiClient;
use crate::io::controller::CommandError;
use crate::io::http::ApiError;
use crate::io::sim::Shared;
use crate::io::sim::audit::Audit;
use crate::io::sim::model::Model;
use crate::io::sim::rules::{Checked, Rule};
use crate::io::sim::situations::{Situation, reach, reach_if};
use crate::io::sim::workload::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused(u16),
    NotStored,
    Unknown,
    /// To a create that was repeated with its key, and taken for a new one.
    RunAgain,
}

impl Answer {
    pub fn of(status: u16, message: &str) -> Self {
        match status {
            200..300 => Self::Accepted,
            503 if message.contains(&CommandError::Unknown.to_string()) => Self::Unknown,
            503 => Self::NotStored,
            _ => Self::Refused(status),
        }
    }
}

/// A call on its way into the controller's process.
pub struct Job {
    number: u64,
    call: Call,
    over_http: bool,
    answers: Shared<Vec<(u64, Answer)>>,
    abandoned: Shared<u64>,
}

impl Job {
    pub async fn run(self, client: ApiClient) {
        // Its client hung up before a paused controller had read it.
        if self.number <= *self.abandoned.lock() {
            return;
        }
        let who = if self.call.by_tenant { &client.tenant } else { &client.admin };
        let (status, message) = match self.call.action.clone().filter(|_| !self.over_http) {
            Some(action) => {
                let result = client.controller.execute(Command::new(who.caller.clone(), action)).await;
                result
                    .map_err(ApiError::from)
                    .map_or_else(|error| (error.status.as_u16(), error.message), |_| (200, String::new()))
            }
            None if self.call.is_sent_twice => return self.create_twice(&client).await,
            None => {
                let reply = client.request(who, self.call.method, &self.call.path, self.call.body.to_string()).await;
                reply.map_or((500, String::new()), |(status, body)| (status, body.to_string()))
            }
        };
        reach_if(message.contains("quota"), Situation::QuotaMet);
        reach_if(message.contains("Policy does not allow"), Situation::TenantKeptOut);
        self.answers.lock().push((self.number, Answer::of(status, &message)));
    }

    /// The first answer is given at once, since answers must come in the order of the commits.
    async fn create_twice(&self, client: &ApiClient) {
        let create = async || {
            let head = Request::post(&self.call.path).header("idempotency-key", self.number);
            client.send(&client.admin, head, self.call.body.to_string()).await.unwrap_or((500, Value::Null))
        };
        let (status, first) = create().await;
        self.answers.lock().push((self.number, Answer::of(status, &first.to_string())));
        if status != 201 {
            return;
        }
        match create().await {
            (201, second) if second["loadbalancer"]["id"] == first["loadbalancer"]["id"] => {
                reach(Situation::CreateRepeated)
            }
            // It was deleted meanwhile, or the controller is in trouble.
            (404 | 503, _) => {}
            _ => self.answers.lock().push((self.number, Answer::RunAgain)),
        }
    }
}

pub struct Clients {
    /// More than one only after an answer that left it open whether a write took effect. The
    /// first is the one in which no such write did.
    possible: Vec<Model>,
    under_way: BTreeMap<u64, Call>,
    /// In the order in which the controller gave them, which is the order in which it decided.
    answers: Shared<Vec<(u64, Answer)>>,
    pub calls: u64,
    /// The calls up to this number are no longer waited for.
    abandoned: Shared<u64>,
    answered_lately: bool,
}

impl Clients {
    pub fn new() -> Self {
        Self {
            possible: vec![Model::default()],
            under_way: BTreeMap::new(),
            answers: Shared::default(),
            calls: 0,
            abandoned: Shared::default(),
            answered_lately: false,
        }
    }

    pub fn under_way(&self) -> impl ExactSizeIterator<Item = &Call> {
        self.under_way.values()
    }

    /// No call is under way, and none was answered in the last tick.
    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty() && !self.answered_lately
    }

    pub fn possible(&self) -> &[Model] {
        &self.possible
    }

    pub fn reset_to(&mut self, possible: Vec<Model>) {
        self.possible = possible;
    }

    pub fn send(&mut self, client: &ApiClient, call: Call, over_http: bool) {
        self.calls += 1;
        tracing::info!("call {}: {} {} {}", self.calls, call.method, call.path, call.body);
        self.under_way.insert(self.calls, call.clone());
        drop(client.jobs.send(Job {
            number: self.calls,
            call,
            over_http,
            answers: self.answers.clone(),
            abandoned: self.abandoned.clone(),
        }));
    }

    /// Returns whether there were any.
    pub fn take_answers(&mut self) -> Checked<bool> {
        let answers = std::mem::take(&mut *self.answers.lock());
        reach_if(
            answers.iter().filter(|(_, answer)| *answer == Answer::Accepted).count() > 1,
            Situation::WritesSharedACommit,
        );
        answers.iter().try_for_each(|(number, answer)| self.on_answer(*number, *answer))?;
        self.answered_lately = !answers.is_empty();
        Ok(self.answered_lately)
    }

    /// The controller has died under them, or another has taken over.
    pub fn abandon_calls(&mut self) -> Checked<()> {
        self.take_answers()?;
        *self.abandoned.lock() = self.calls;
        self.under_way
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|number| self.on_answer(number, Answer::Unknown))
    }

    fn on_answer(&mut self, number: u64, answer: Answer) -> Checked<()> {
        Rule::AnswersMatchTheModel.holds(answer != Answer::RunAgain, || format!("call {number} was run again"))?;
        let Some(call) = self.under_way.remove(&number) else { return Ok(()) };
        tracing::info!("call {number}: {answer:?}");
        self.learn(&call, answer)
    }

    /// Keeps the models that allow this answer, each as the call leaves it.
    pub fn learn(&mut self, call: &Call, answer: Answer) -> Checked<()> {
        let mut next = Vec::new();
        for model in &self.possible {
            let prediction = model.predict(&call.edits);
            let unchanged = match answer {
                Answer::Accepted | Answer::RunAgain => false,
                Answer::Refused(status) => prediction.refusals.contains(&status),
                Answer::NotStored | Answer::Unknown => true,
            };
            let changed = prediction.accepted.filter(|_| matches!(answer, Answer::Accepted | Answer::Unknown));
            for model in unchanged.then(|| model.clone()).into_iter().chain(changed) {
                if !next.contains(&model) {
                    next.push(model);
                }
            }
        }
        reach_if(matches!(answer, Answer::Refused(_)), Situation::WriteRefused);
        reach_if(answer == Answer::NotStored, Situation::WriteNotStored);
        self.possible = next;
        Rule::AnswersMatchTheModel
            .holds(!self.possible.is_empty(), || format!("{} {} {} got {answer:?}", call.method, call.path, call.body))
    }

    /// Keeps the models that agree with what the API shows.
    pub fn compare(&mut self, audit: &Audit) -> Checked<()> {
        let differences: Vec<Option<String>> =
            self.possible.iter().map(|model| model.difference(&audit.as_model(model))).collect();
        if let Some(Some(difference)) = differences.first().filter(|_| !differences.contains(&None)) {
            return Err(Rule::AnswersMatchTheModel.broken(difference.clone()));
        }
        if differences.iter().any(Option::is_some) {
            reach(if differences[0].is_some() {
                Situation::UnknownWriteTookEffect
            } else {
                Situation::UnknownWriteWasLost
            });
        }
        let mut differences = differences.iter();
        self.possible.retain(|_| differences.next().is_some_and(Option::is_none));
        Ok(())
    }
}
