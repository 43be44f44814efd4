//! Asks nodes side by side about one stretch, and gathers what they say.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use futures_util::{StreamExt, stream};
use jiff::Zoned;
use stallscope_analysis::{
    render::cluster::by_node,
    times::{Past, Time},
};
use stallscope_model::{
    Cluster, Identity, Level, Moment, Part,
    recording::{self, Recording},
};

use crate::{
    agents::Agents,
    api::{
        Api,
        objects::{Node, Pod},
    },
    forward::{self, Refused},
    options::Options,
    terminal::Progress,
};

/// How long a rollout's old pods may go on serving beside its new ones.
const ROLLOUT: Duration = Duration::from_mins(10);

/// What a node is asked about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// `NAMESPACE/NAME`.
    Pod(String),
    Owner(String),
    Everything,
    Troubled,
    Diagnosed,
}

impl Subject {
    pub fn of(name: &Identity, level: Level) -> Self {
        let name = name.at(level).to_string();
        if level == Level::Owner { Self::Owner(name) } else { Self::Pod(name) }
    }

    fn parameter(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Pod(name) => Some(("pod", name.clone())),
            Self::Owner(name) => Some(("owner", name.clone())),
            Self::Everything => None,
            Self::Troubled => Some(("only", "troubled".into())),
            Self::Diagnosed => Some(("only", "diagnosed".into())),
        }
    }
}

pub type Question = (Arc<str>, Subject);

/// Asks each pod's node about it, or about its owner.
pub fn about_each(pods: &[Pod], level: Level) -> Vec<Question> {
    let question =
        |pod: &Pod| Some((pod.spec.node_name.clone()?, Subject::of(&pod.identity(), level)));
    pods.iter().filter_map(question).collect()
}

pub struct Survey {
    pub api: Api,
    pub agents: Agents,
    options: Options,
    /// The start and the end of the stretch.
    pub start: Moment,
    pub end: Moment,
    /// Whether it is more than the last few minutes.
    is_past: bool,
    times: Vec<(&'static str, String)>,
    pub parts: Vec<Part>,
    asked: BTreeSet<Question>,
    /// The nodes that didn't answer, and why. They aren't asked again.
    failed: BTreeMap<Arc<str>, String>,
    refused: BTreeMap<Question, String>,
    problems: BTreeSet<String>,
}

impl Survey {
    /// `usual` is the start of a stretch that the user says nothing of.
    pub async fn begin(options: &Options, mut past: Past, usual: Time) -> anyhow::Result<Self> {
        let is_past = past.is_given() || usual == Time::OLDEST;
        if !past.is_given() || usual == Time::OLDEST && past.at.is_none() {
            past.since = past.since.or(Some(usual));
        }
        let now = Zoned::now();
        let mistake = |reason| anyhow!("--{reason}");
        let range = past.resolve(&now).map_err(mistake)?;
        let times = past.query(&now).map_err(mistake)?;
        let api = Api::connect(options).await?;
        let agents = Agents::find(&api, options).await?;
        let (parts, asked, failed, refused, problems) = Default::default();
        Ok(Self {
            api,
            agents,
            options: options.clone(),
            start: range.start.unwrap_or_default(),
            end: range.end.unwrap_or(Moment::MAX),
            is_past,
            times,
            parts,
            asked,
            failed,
            refused,
            problems,
        })
    }

    /// Whether the owners of these pods may have had others in the stretch, on any node.
    pub fn may_have_had_others(&self, pods: &[Pod]) -> bool {
        self.is_past
            || pods.is_empty()
            || pods.iter().any(|pod| pod.metadata.created() + ROLLOUT > self.start)
    }

    pub fn was_refused(&self, question: &Question) -> bool {
        self.refused.contains_key(question)
    }

    pub fn everywhere(&self, subject: &Subject) -> Vec<Question> {
        self.agents.nodes().map(|node| (Arc::clone(node), subject.clone())).collect()
    }

    /// Asks every node, and notes those that have no agent.
    pub async fn ask_all(&mut self, subject: &Subject) {
        let mut questions = self.everywhere(subject);
        match self.api.list::<Node>(None, &[]).await {
            Ok(nodes) => {
                let nodes = nodes.into_iter().filter(Node::can_be_measured);
                questions.extend(nodes.map(|node| (node.metadata.name.into(), subject.clone())));
            }
            Err(error) => self.note(format!("nodes that have no agent aren't named: {error}")),
        }
        self.ask(questions, false).await;
    }

    pub fn note(&mut self, problem: String) {
        self.problems.insert(problem);
    }

    pub fn has_asked(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Whether a node has answered, and had measured something in the stretch.
    pub fn has_heard(&self, node: &str) -> bool {
        let has_measured = |part: &Part| &*part.node == node && part.period.end().is_some();
        !self.failed.contains_key(node) && self.parts.iter().any(has_measured)
    }

    async fn fetch(&self, (node, subject): &Question) -> anyhow::Result<Recording> {
        let extra = subject.parameter().into_iter().chain([("allow_empty", "true".into())]);
        let query: Vec<_> = self.times.iter().cloned().chain(extra).collect();
        let path = format!("/debug/recording?{}", serde_urlencoded::to_string(query)?);
        let agent = self.agents.on(node)?;
        let body = forward::get(&self.api, agent, self.options.agent_port, &path).await?;
        Recording::read(&body[..]).map_err(|error| match error {
            recording::Error::Newer(_) => {
                anyhow!("the agent is newer than this plugin; upgrade the plugin")
            }
            recording::Error::Foreign => {
                anyhow!("what answers is not stallscope's debug address; check --agent-port")
            }
            other => anyhow!(
                "the agent's answer {}",
                other.to_string().lines().next().unwrap_or_default()
            ),
        })
    }

    /// Passes over the questions that have been asked.
    pub async fn ask(&mut self, questions: Vec<Question>, is_context: bool) {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for question in questions {
            let knows_all = self.asked.contains(&(Arc::clone(&question.0), Subject::Everything));
            if !knows_all
                && !self.failed.contains_key(&question.0)
                && self.asked.insert(question.clone())
            {
                by_node.entry(Arc::clone(&question.0)).or_default().push(question);
            }
        }
        if by_node.is_empty() {
            return;
        }
        let mut progress = Progress::new(by_node.len());
        // One at a time on each node, which leaves its agent free for others.
        let ask_node = async |questions: Vec<Question>| {
            let mut answers = Vec::new();
            for question in questions {
                let answer = self.fetch(&question).await;
                let has_failed = answer.as_ref().is_err_and(|error| !error.is::<Refused>());
                answers.push((question, answer));
                if has_failed {
                    break;
                }
            }
            answers
        };
        let answers = stream::iter(by_node.into_values())
            .map(ask_node)
            .buffer_unordered(self.options.parallel.get());
        let answers: Vec<_> = answers.inspect(|_| progress.step()).collect().await;
        let known = self.parts.len();
        for ((node, subject), answer) in answers.into_iter().flatten() {
            match answer {
                Ok(Recording { period, .. }) => self.parts.push(Part { node, period, is_context }),
                Err(error) if error.is::<Refused>() => {
                    _ = self.refused.insert((node, subject), error.to_string())
                }
                Err(error) => _ = self.failed.insert(node, format!("{error:#}")),
            }
        }
        // The order in which they came mustn't show in the answer.
        self.parts[known..].sort_by(|a, b| a.node.cmp(&b.node));
    }

    /// It fails if no node answered, or none had measured anything. That would read as all being well.
    pub fn finish(&mut self) -> anyhow::Result<Cluster> {
        let failed =
            self.refused.iter().map(|((node, _), reason)| (node, reason)).chain(&self.failed);
        let failed = by_node(failed.map(|(node, reason)| (&**node, &**reason)));
        let problems: Vec<_> = failed.into_iter().chain(self.problems.clone()).collect();
        if self.parts.is_empty() {
            bail!("no agent answered\n  {}", problems.join("\n  "));
        }
        if self.parts.iter().all(|part| part.period.end().is_none()) {
            let notes = problems.iter().map(|problem| format!("\n  {problem}"));
            bail!(
                "no agent that answered has measured anything in that time{}\n  `kubectl stallscope incidents` says which times they have.",
                notes.collect::<String>()
            );
        }
        Ok(Cluster { parts: std::mem::take(&mut self.parts), problems })
    }
}
