//! What Grafana does with a dashboard, short of drawing: it fills in variables, asks Prometheus,
//! and follows links.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::scene::{History, WINDOW};

/// Built in, since a guest has no checkout.
pub const FILES: [&str; 4] = [
    include_str!("../../../../deploy/helm/stallscope/dashboards/cluster.json"),
    include_str!("../../../../deploy/helm/stallscope/dashboards/workload.json"),
    include_str!("../../../../deploy/helm/stallscope/dashboards/node.json"),
    include_str!("../../../../deploy/helm/stallscope/dashboards/agent.json"),
];

/// The hidden variable that fits queries to the backend.
const NATIVE: &str = "native";

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A dashboard, with a choice for each of its variables.
pub struct Page {
    json: Value,
    /// As they go into a query.
    choices: BTreeMap<String, String>,
}

impl Page {
    /// Each dashboard, with every variable on All.
    pub fn all() -> Result<Vec<Self>> {
        let page = |file| {
            let json: Value = serde_json::from_str(file)?;
            let choices = items(&json["templating"]["list"]).filter_map(|variable| {
                Some((text(&variable["name"]).into(), variable["allValue"].as_str()?.into()))
            });
            Ok(Self { choices: choices.collect(), json })
        };
        FILES.into_iter().map(page).collect()
    }

    pub fn open(uid: &str) -> Result<Self> {
        let page = Self::all()?.into_iter().find(|page| page.uid() == uid);
        page.with_context(|| format!("no dashboard has the uid {uid}"))
    }

    pub fn uid(&self) -> &str {
        text(&self.json["uid"])
    }

    pub fn choose(mut self, variable: &str, value: &str) -> Result<Self> {
        // Escaped once for the regular expression, and once for the string around it.
        let escape = |c| match c {
            '\\' => r"\\\\".into(),
            _ if "$^*{}[]+?.()|".contains(c) => format!(r"\\{c}"),
            _ => c.to_string(),
        };
        let old = self.choices.insert(variable.into(), value.chars().map(escape).collect());
        ensure!(old.is_some(), "{} has no variable {variable}", self.uid());
        Ok(self)
    }

    /// Those in collapsed rows too.
    pub fn panels(&self) -> impl Iterator<Item = &Value> {
        let all = items(&self.json["panels"]).flat_map(|top| items(&top["panels"]).chain([top]));
        all.filter(|panel| panel["type"] != "row")
    }

    pub fn panel(&self, title: &str) -> Result<&Value> {
        let panel = self.panels().find(|panel| panel["title"] == title);
        panel.with_context(|| format!("{} has no panel {title:?}", self.uid()))
    }

    fn native(&self, history: &History) -> Result<String> {
        let variable = items(&self.json["templating"]["list"]).find(|one| one["name"] == NATIVE);
        let query = variable.and_then(|one| text(&one["query"]).strip_prefix("query_result"));
        let answer = history.ask("query", "query", query.context("no such variable")?)?;
        Ok(text(&answer["result"][0]["metric"]["prefix"]).into())
    }

    fn fill_in(&self, query: &str, history: &History) -> Result<String> {
        let place = format!("${{{NATIVE}:raw}}");
        let query = if query.contains(&place) {
            query.replace(&place, &self.native(history)?)
        } else {
            query.into()
        };
        let query = query.replace("$__rate_interval", &format!("{WINDOW}s"));
        let query = query.replace("$__range", &format!("{}s", 2 * WINDOW));
        let choices = self.choices.iter();
        Ok(choices.fold(query, |query, (name, value)| query.replace(&format!("${name}"), value)))
    }

    /// What each variable offers, given the choices before it.
    pub fn options(&self, history: &History) -> Result<BTreeMap<&str, Vec<String>>> {
        let variables = items(&self.json["templating"]["list"]);
        let variables = variables.filter(|v| v["type"] == "query" && v["name"] != NATIVE);
        let mut options = BTreeMap::new();
        for variable in variables {
            let query = text(&variable["query"]);
            let inner = query.strip_prefix("label_values(").and_then(|q| q.strip_suffix(')'));
            let (series, label) = inner.and_then(|q| q.rsplit_once(", ")).context("bad query")?;
            let route = format!("label/{label}/values");
            let values = history.ask(&route, "match[]", &self.fill_in(series, history)?)?;
            options.insert(text(&variable["name"]), serde_json::from_value(values)?);
        }
        Ok(options)
    }

    /// The series that one of a panel's queries gives, without those that have nothing to draw.
    pub fn series(&self, target: &Value, history: &History) -> Result<Vec<Value>> {
        let route = if target["instant"] == true { "query" } else { "query_range" };
        let answer = history.ask(route, "query", &self.fill_in(text(&target["expr"]), history)?)?;
        let is_drawn = |series: &&Value| {
            let mut points = items(&series["values"]).chain([&series["value"]]);
            points.any(|point| text(&point[1]).parse().is_ok_and(f64::is_finite))
                || items(&series["histograms"]).any(|point| point[1]["buckets"].is_array())
        };
        Ok(items(&answer["result"]).filter(is_drawn).cloned().collect())
    }

    /// The labels and the last value of each series of a panel's first query, the highest first.
    pub fn read(&self, title: &str, history: &History) -> Result<Vec<(Value, f64)>> {
        let mut rows = Vec::new();
        for series in self.series(&self.panel(title)?["targets"][0], history)? {
            let last = items(&series["values"]).last().unwrap_or(&series["value"]);
            rows.push((series["metric"].clone(), text(&last[1]).parse::<f64>()?));
        }
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(rows)
    }

    /// The traces that a query's exemplars link to.
    pub fn traces(&self, target: &Value, history: &History) -> Result<Vec<String>> {
        let answer = history.ask(
            "query_exemplars",
            "query",
            &self.fill_in(text(&target["expr"]), history)?,
        )?;
        let exemplars = items(&answer).flat_map(|series| items(&series["exemplars"]));
        Ok(exemplars.map(|exemplar| text(&exemplar["labels"]["trace_id"]).into()).collect())
    }
}

/// A panel's links, each with the column that it is on, if only one.
pub fn links(panel: &Value) -> impl Iterator<Item = (&str, &str)> {
    let config = &panel["fieldConfig"];
    let on_columns = items(&config["overrides"]).flat_map(|rule| {
        let lists = items(&rule["properties"]).filter(|property| property["id"] == "links");
        let column = text(&rule["matcher"]["options"]);
        lists.flat_map(|list| items(&list["value"])).map(move |link| (column, link))
    });
    let everywhere = items(&config["defaults"]["links"]).map(|link| ("", link));
    on_columns.chain(everywhere).map(|(column, link)| (column, text(&link["url"])))
}

/// Opens a link from the row or line that has these labels.
pub fn follow(url: &str, labels: &Value) -> Result<Page> {
    let parts = url.strip_prefix("/d/").and_then(|url| url.split_once('?'));
    let (uid, query) = parts.with_context(|| format!("{url} is no dashboard"))?;
    let mut pairs = query.split('&').filter_map(|pair| pair.strip_prefix("var-")?.split_once('='));
    pairs.try_fold(Page::open(uid)?, |page, (variable, value)| {
        let label =
            value.strip_suffix(":percentencode}").and_then(|field| field.rsplit('.').next());
        page.choose(variable, text(&labels[label.context("the value isn't encoded")?]))
    })
}
