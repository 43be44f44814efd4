//! Who may use the debug address, which has every workload's stacks and thread names.

use std::{env, ffi::CString, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use nix::unistd::{Gid, Group, Uid, User, geteuid, getgrouplist};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use super::{auth, peer::Ends};
use crate::{config::Http, usage_error::UsageError};

pub struct Access {
    users: Vec<Uid>,
    group: Option<(Gid, String)>,
    token: Option<Digest>,
}

/// One connection. Its user is looked up for the first request that has no token.
#[derive(Clone)]
pub struct Client {
    ends: Ends,
    /// The error says why not.
    is_allowed: Arc<OnceCell<Result<(), String>>>,
}

impl Client {
    pub fn new(ends: Ends) -> Self {
        Self { ends, is_allowed: Arc::default() }
    }
}

fn group(name: &str) -> Result<Gid, UsageError> {
    let by_name = || Some(Group::from_name(name).ok()??.gid);
    by_name().or_else(|| name.parse().ok().map(Gid::from_raw)).ok_or_else(|| {
        UsageError(format!("http.debug_group: there is no group {name:?}\n  Make it with groupadd, or give its number."))
    })
}

/// By the user database, since a socket doesn't tell its owner's groups.
fn is_member(user: Uid, group: Gid) -> bool {
    let groups = || {
        let user = User::from_uid(user).ok()??;
        getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()
    };
    groups().is_some_and(|groups| groups.contains(&group))
}

impl Access {
    pub fn new(http: &Http) -> Result<Self, UsageError> {
        let starter = env::var("SUDO_UID").ok().and_then(|id| id.parse().ok()).map(Uid::from_raw);
        let name = Some(http.debug_group.trim()).filter(|name| !name.is_empty());
        Ok(Self {
            users: [Uid::from_raw(0), geteuid()].into_iter().chain(starter).collect(),
            group: name.map(|name| Ok((group(name)?, name.to_owned()))).transpose()?,
            token: http.debug_token.get().map(|token| digest(&SHA256, token.as_bytes())),
        })
    }

    /// As a bearer token or, for a browser, as the password of any user.
    fn has_token(&self, request: &Request) -> Option<bool> {
        let (scheme, value) = auth::split(request.headers().get(header::AUTHORIZATION)?.as_bytes());
        let offered = if scheme.eq_ignore_ascii_case(b"Basic") {
            BASE64_STANDARD.decode(value).ok()?.splitn(2, |&byte| byte == b':').nth(1)?.to_vec()
        } else {
            scheme.eq_ignore_ascii_case(b"Bearer").then(|| value.to_vec())?
        };
        Some(digest(&SHA256, &offered).as_ref().ct_eq(self.token?.as_ref()).into())
    }

    async fn check(&self, ends: Ends) -> Result<(), String> {
        let user = ends.peer_user().await;
        let user = user.map_err(|error| {
            format!("The agent can't tell who you are: reading /proc/self/net/tcp: {error}.")
        })?;
        let user = user.ok_or("This connection is from another machine or container, so the agent can't tell whose it is.")?;
        let group = self.group.as_ref().map(|&(group, _)| group);
        // The user database can be on the network.
        let is_in_group = || {
            tokio::task::spawn_blocking(move || group.is_some_and(|group| is_member(user, group)))
        };
        if self.users.contains(&user) || is_in_group().await.unwrap_or(false) {
            return Ok(());
        }
        Err(format!("The user {user} may not read this: it has every workload's stacks."))
    }

    fn refusal(&self, reason: &str) -> Response {
        let group = match &self.group {
            Some((_, name)) => format!("Or join the group {name}."),
            None => "Or name a group of yours in the agent's http.debug_group.".into(),
        };
        let ways = format!(
            "{reason}\n  Ask on the node with sudo, or through kubectl exec, kubectl port-forward or ssh -L as root.\n  {group}\n"
        );
        if self.token.is_none() {
            return (StatusCode::FORBIDDEN, ways + "  Or set http.debug_token, and send that.\n")
                .into_response();
        }
        // Only this status makes a browser ask for a password.
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"stallscope debug\"")];
        let advice = ways
            + "  Or send http.debug_token, as a bearer token or as the password of any user. explain does with --agent.\n";
        (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
    }
}

pub async fn require(
    State(access): State<Arc<Access>>,
    Extension(client): Extension<Client>,
    request: Request,
    next: Next,
) -> Response {
    if access.has_token(&request) != Some(true)
        && let Err(reason) = client.is_allowed.get_or_init(|| access.check(client.ends)).await
    {
        return access.refusal(reason);
    }
    next.run(request).await
}
