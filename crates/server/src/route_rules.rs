//! What each route states beside its handler: who may call it, and which node of a cluster serves it.

use std::collections::HashMap;

use axum::{
    extract::{MatchedPath, Request},
    http::Method,
};

/// Who may call a route. A role also admits those with more rights: `Viewer` admits approvers and owners too.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// Anyone, with no token.
    Public,
    Viewer,
    Approver,
    Owner,
    /// An owner, or any device if the path's `{name}` is `me`.
    OwnerOrMe,
}

/// Which node of a cluster serves a route.
#[derive(Clone, Copy)]
#[expect(clippy::enum_variant_names, reason = "`routes!` shows the variants without the name of the enum")]
pub(crate) enum Placement {
    /// The node that got the request.
    AnyNode,
    /// The node that the session is pinned to, since the route needs its files. The path's `{id}` names the session, or
    /// else the query does. Any node serves a session that is not pinned.
    PinnedNode,
    /// Every node, since each has its own processes, forwards, logins and home.
    EveryNode(Fanout),
    /// As `PinnedNode` for a session that is pinned to another node, and otherwise as `EveryNode`.
    PinnedOrEveryNode(Fanout),
}

/// What it means for every node to serve a request.
#[derive(Clone, Copy)]
pub(crate) enum Fanout {
    /// Join the nodes' lists into one.
    JoinLists,
    /// Have each node bring its own items up to date in the store, unless the query says `refresh=false`.
    Refresh,
    /// Remove something that any one node may have.
    Remove,
    /// As `Remove`, for the process whose id starts with the path's `{id}`. That must fit only one in the whole cluster.
    RemoveProcess,
    /// Finish a login on whichever node began it.
    FinishLogin,
    /// Make the same change in each node's home.
    Repeat(HomeChange),
}

/// Which part of a change to one node's home the other nodes repeat.
#[derive(Clone, Copy)]
pub(crate) enum HomeChange {
    /// The whole request.
    Whole,
    /// The whole request if its body has `approve`. A request to add a plugin changes nothing without that.
    IfApproved,
    /// The sections of a settings patch that are the same on all nodes.
    SharedSettings,
}

#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub access: Access,
    pub placement: Placement,
}

/// The rules of all routes, by their path patterns and methods.
#[derive(Default)]
pub(crate) struct RouteRules(HashMap<String, HashMap<Method, Rules>>);

impl RouteRules {
    pub fn insert(&mut self, method: Method, pattern: &str, rules: Rules) {
        self.0.entry(pattern.to_owned()).or_default().insert(method, rules);
    }

    pub fn merge(&mut self, other: Self) {
        for (pattern, methods) in other.0 {
            self.0.entry(pattern).or_default().extend(methods);
        }
    }

    /// Who may make this request. If no route has its path and method, only an owner may.
    pub fn access(&self, request: &Request) -> Access {
        self.find(request, request.method()).map_or(Access::Owner, |rules| rules.access)
    }

    /// Whether the request must go to the node that its session is pinned to.
    pub fn needs_pinned_node(&self, request: &Request) -> bool {
        // A route's GET handler also answers HEAD.
        let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
        self.find(request, method)
            .is_some_and(|rules| matches!(rules.placement, Placement::PinnedNode | Placement::PinnedOrEveryNode(_)))
    }

    /// How every node serves the request, if every node does.
    pub fn fanout(&self, request: &Request) -> Option<Fanout> {
        match self.find(request, request.method())?.placement {
            Placement::EveryNode(fanout) | Placement::PinnedOrEveryNode(fanout) => Some(fanout),
            Placement::AnyNode | Placement::PinnedNode => None,
        }
    }

    fn find(&self, request: &Request, method: &Method) -> Option<&Rules> {
        let pattern = request.extensions().get::<MatchedPath>()?;
        self.0.get(pattern.as_str())?.get(method)
    }
}

/// The segment of the request's path that stands where its route has `placeholder`, such as `{id}`. It is not decoded.
pub(crate) fn path_segment<'a>(request: &'a Request, placeholder: &str) -> Option<&'a str> {
    let pattern = request.extensions().get::<MatchedPath>()?;
    let index = pattern.as_str().split('/').position(|segment| segment == placeholder)?;
    request.uri().path().split('/').nth(index)
}
