//! A request to a local forge's API, and the answer to it.

use std::collections::HashMap;

use axum::extract::Query;
use axum::http::Method;
use axum::http::request::Parts;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::description::Checked;
use super::header;
use crate::forge::{PAGE_SIZE, User};

pub(super) struct Request {
    pub(super) method: Method,
    /// The scheme and the host, as the client has named them.
    pub(super) origin: String,
    pub(super) path: String,
    /// The path's parameters, by their names in the description.
    pub(super) arguments: HashMap<&'static str, String>,
    pub(super) query: HashMap<String, String>,
    /// `null` if there is none.
    pub(super) body: Value,
    pub(super) user: User,
    raw_query: String,
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) content: Content,
}

pub(super) enum Content {
    Json(Value),
    Text(String),
}

impl Request {
    pub(super) fn read(head: &Parts, body: &[u8], user: User) -> Checked<Self> {
        let is_json = header(&head.headers, "content-type").is_some_and(|kind| kind.starts_with("application/json"));
        let body = match body {
            [] => Value::Null,
            _ if is_json => serde_json::from_slice(body).map_err(|error| format!("its body is not JSON: {error}"))?,
            _ => return Err("its body is not marked as JSON".into()),
        };
        Ok(Self {
            method: head.method.clone(),
            origin: format!("http://{}", header(&head.headers, "host").ok_or("it has no Host")?),
            path: head.uri.path().into(),
            arguments: HashMap::new(),
            query: Query::try_from_uri(&head.uri).map_err(|error| error.body_text())?.0,
            body,
            user,
            raw_query: head.uri.query().unwrap_or_default().into(),
        })
    }

    /// A path parameter that is a number. It is 0, which names nothing, if the path has no such parameter.
    pub(super) fn number(&self, name: &str) -> u64 {
        self.arguments.get(name).and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub(super) fn time(&self, name: &str) -> Checked<Option<Timestamp>> {
        self.parameter(name).map(str::parse).transpose().map_err(|error| format!("{name} is not a time: {error}"))
    }

    /// A text of the body. It is empty if there is none.
    pub(super) fn text(&self, name: &str) -> &str {
        self.body[name].as_str().unwrap_or_default()
    }

    /// The page of a list that is asked for.
    pub(super) fn page(&self, items: impl IntoIterator<Item = Value>) -> Answer {
        self.page_within(items, |page, _| json!(page))
    }

    /// The same, in a body that `wrap` makes from the page and the length of the whole list.
    pub(super) fn page_within(
        &self,
        items: impl IntoIterator<Item = Value>,
        wrap: impl FnOnce(&[Value], usize) -> Value,
    ) -> Answer {
        let items = Vec::from_iter(items);
        let number = |name| self.parameter(name).and_then(|text| text.parse::<usize>().ok());
        let (page, size) = (number("page").unwrap_or(1).max(1), number("per_page").unwrap_or(30).clamp(1, PAGE_SIZE));
        let shown = items.chunks(size).nth(page - 1).unwrap_or_default();
        let mut answer = Answer::json(200, wrap(shown, items.len()));
        if page * size < items.len() {
            let kept = self.raw_query.split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("page="));
            let query: String = kept.flat_map(|pair| [pair, "&"]).collect();
            let next = format!("{}{}?{query}page={}", self.origin, self.path, page + 1);
            answer.headers.push(("link", format!("<{next}>; rel=\"next\"")));
        }
        answer
    }
}

impl Answer {
    pub(super) fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), content: Content::Json(body) }
    }

    pub(super) fn text(text: String) -> Self {
        Self { status: 200, headers: Vec::new(), content: Content::Text(text) }
    }

    pub(super) fn refusal(status: u16, message: &str) -> Self {
        Self::json(status, json!({"message": message}))
    }

    pub(super) fn not_found() -> Self {
        Self::refusal(404, "Not Found")
    }
}
