//! The page of a recording.

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::{Query, State},
    response::Response,
    routing::get,
};
use stallscope_analysis::{
    diagnosis::{Diagnoses, Verdict, diagnose, diagnose_cluster},
    render::{
        Format,
        page::{self, Input, Outline, Page},
        render,
    },
};
use stallscope_model::{Cluster, Moment, Part, recording::Recording};

use super::{
    answer::{self, Answer, PROFILES, download},
    query::Parameters,
};
use crate::http::request::{ErrorResponse, failure};

/// As in its file. A view changes what is listed, so each reads it anew.
type Bytes = Arc<Vec<u8>>;

pub fn routes(recording: Recording) -> io::Result<Router> {
    let file = async |State(bytes): State<Bytes>| download(None, bytes.to_vec());
    let routes =
        Router::new().route("/page/answer", get(answer)).route("/page/recording", get(file));
    let routes = PROFILES.into_iter().fold(routes, |routes, (path, format)| {
        routes.route(path, get(move |State(bytes), Query(asked)| profile(bytes, asked, format)))
    });
    Ok(routes.with_state(Arc::new(recording.into_bytes()?)))
}

/// One part for each node, in wall time.
struct View {
    parts: Vec<Part>,
    /// Those of each part.
    diagnoses: Vec<Diagnoses>,
    /// The part whose figures are shown.
    shown: usize,
    query: page::Query,
    problems: Vec<String>,
}

impl View {
    fn new(bytes: &[u8], mut asked: Parameters) -> Result<Self, ErrorResponse> {
        let Recording { node: own_node, period, cluster, .. } =
            Recording::read(bytes).map_err(failure)?;
        let node = asked.node.take();
        let (_, query) = asked.read(Moment::default())?;
        let wanted = query.workload.as_deref();
        let is_cluster = cluster.is_some();
        let alone =
            || vec![Part { node: own_node.unwrap_or_default().into(), period, is_context: false }];
        let Cluster { mut parts, problems } =
            cluster.unwrap_or_else(|| Cluster { parts: alone(), problems: Vec::new() });
        for Part { period, .. } in &mut parts {
            period.clocks.into_iter().for_each(|clocks| period.move_to_wall_time(clocks));
            // A hop of a chain has figures too, although nobody asked about it.
            period.context.retain(|name| Some(&**name) != wanted);
        }
        let diagnoses = match is_cluster {
            true => diagnose_cluster(&parts),
            false => parts.iter().map(|part| diagnose(&part.period)).collect(),
        };
        let listed = parts.iter().zip(&diagnoses).filter(|(part, _)| part.is_listed());
        let verdicts = Verdict::of(listed.flat_map(|(_, own)| own.all_leading()));
        let subject = wanted.or(verdicts.first().map(|first| &*first.workload));
        let shown = (0..parts.len()).min_by_key(|&at| {
            let has = |name| parts[at].period.workloads.contains_key(name);
            (
                !wanted.is_none_or(has),
                node.as_deref() != Some(&parts[at].node),
                !subject.is_some_and(has),
                parts[at].is_context,
            )
        });
        let shown =
            shown.ok_or_else(|| failure(anyhow::anyhow!("the recording has no node's figures")))?;
        Ok(Self { parts, diagnoses, shown, query, problems })
    }
}

async fn answer(
    State(bytes): State<Bytes>,
    Query(asked): Query<Parameters>,
) -> Result<Response, ErrorResponse> {
    let View { parts, diagnoses, shown, query, problems } = View::new(&bytes, asked)?;
    let Part { node, period, .. } = &parts[shown];
    let others = (0..parts.len())
        .filter(|&at| at != shown && parts[at].is_listed() && query.workload.is_none());
    let input = Input {
        period,
        diagnoses: &diagnoses[shown],
        elsewhere: others.map(|at| (&parts[at].period, &diagnoses[at])).collect(),
        problems: &problems,
        outline: Outline::default(),
        now: period.end().unwrap_or_default(),
    };
    let mut nodes: Vec<_> =
        parts.iter().filter(|part| part.is_listed()).map(|part| Arc::clone(&part.node)).collect();
    nodes.sort();
    nodes.dedup();
    let page = Page::new(&input, &query);
    let answer = Answer {
        node: node.to_string(),
        nodes,
        version: env!("CARGO_PKG_VERSION"),
        agent: None,
        page,
    };
    answer.response().map_err(failure)
}

async fn profile(
    bytes: Bytes,
    asked: Parameters,
    format: Format,
) -> Result<Response, ErrorResponse> {
    let View { mut parts, shown, query, .. } = View::new(&bytes, asked)?;
    let (workload, period) = (answer::workload(&query)?, &mut parts[shown].period);
    period.list_only(|name| **name == *workload);
    Ok(download(Some(format), render(period, format, query.states.as_ref()).map_err(failure)?))
}
