//! `lbaasd token` and `lbaasd password`: how programs and people sign in.

use axum::http::{Method, StatusCode};
use jiff::{SpanRelativeTo, Timestamp};
use serde_json::{Value, json};

use super::client::{Client, view_in};
use super::json::{items, text};
use super::manifest::suggest;
use super::terminal::{cell, confirm, row, say, say_json, say_table, tell};
use super::{Exit, Failure, Options, Outcome};
use crate::daemon::client_files::replace_password;
use crate::io::escape::shell_word;
use crate::io::openstack::Service;
use crate::io::real::keys::random_secret;

const WRAPPER: &str = "application_credential";

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make an application credential, and print the variables with which a program signs in
    Create {
        name: String,
        /// The project that it works in [default: the user's own]
        #[arg(long)]
        project: Option<String>,
        /// Limit it to this role. It may be given again [default: all of the user's roles there]
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<String>,
        /// When it ends: after a time such as 90d or 12h, or at one such as 2030-01-31, in UTC. Without this, it never ends
        #[arg(long, value_name = "WHEN", value_parser = expiry)]
        expires: Option<Timestamp>,
        #[command(flatten)]
        owner: Owner,
    },
    /// List application credentials, without their secrets
    List {
        #[command(flatten)]
        owner: Owner,
    },
    /// Delete an application credential. Its tokens end at once. It asks first
    Revoke {
        /// Its name or id
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        owner: Owner,
    },
}

#[derive(clap::Args)]
pub struct Owner {
    /// For administrators: whose it is [default: your own]
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    options: Options,
}

fn expiry(text: &str) -> Result<Timestamp, String> {
    let after = |span: jiff::Span| Timestamp::now().checked_add(span.to_duration(SpanRelativeTo::days_are_24_hours())?);
    let in_utc = |_| jiff::tz::Offset::UTC.to_timestamp(text.parse()?);
    let time = text.parse().and_then(after).or_else(|_| text.parse()).or_else(in_utc);
    time.map_err(|_| "give hours, days or weeks such as 12h, 90d or 2w, or a date such as 2030-01-31".into())
}

impl TokenCommand {
    pub(super) async fn run(self) -> Outcome {
        let (Self::Create { owner, .. } | Self::List { owner } | Self::Revoke { owner, .. }) = &self;
        let client = owner.options.client()?;
        let user = match &owner.user {
            Some(name) => user_named(&client, name).await?,
            None => client.0.token().await?["user"].take(),
        };
        let path = format!("/users/{}/application_credentials", text(&user["id"]));
        match &self {
            Self::Create { name, project, roles, expires, .. } => {
                let roles = Value::from_iter(roles.iter().map(|role| json!({ "name": role })));
                let mut fields =
                    json!({ "name": name, "roles": roles, "expires_at": expires.map(|at| at.to_string()) });
                let project = match project {
                    Some(name) => client.identity_named("project", name).await?["id"].take(),
                    None => user["default_project_id"].clone(),
                };
                if !project.is_null() {
                    fields["project_id"] = project;
                }
                let reply = client.write(Service::Identity, Method::POST, &path, WRAPPER, fields).await?;
                if [StatusCode::BAD_REQUEST, StatusCode::CONFLICT].contains(&reply.status) {
                    let flags =
                        [("'project_id'", "--project"), ("'roles[0].name'", "--role"), ("'expires_at'", "--expires")];
                    let words = flags.iter().fold(reply.message(), |words, (field, flag)| words.replace(field, flag));
                    return Err(Failure(Exit::FileError, words));
                }
                show_new(&client, &view_in(&reply, WRAPPER)?, owner.options.json)
            }
            Self::List { .. } => list(&client, &path, owner.options.json).await,
            Self::Revoke { name, yes, .. } => revoke(&client, &path, name, *yes, owner.options.json).await,
        }
    }
}

async fn user_named(client: &Client, name: &str) -> Outcome<Value> {
    client.check_is_standalone("Acting for another user", "Keystone").await?;
    client.identity_named("user", name).await
}

fn show_new(client: &Client, credential: &Value, json: bool) -> Outcome {
    let account = client.0.account();
    let urls = account.identity_urls().join(",");
    let authority = account.cacert.as_deref().map(|file| ("OS_CACERT", file));
    let variables = [
        ("OS_AUTH_TYPE", "v3applicationcredential"),
        ("OS_AUTH_URL", &urls),
        ("OS_APPLICATION_CREDENTIAL_ID", text(&credential["id"])),
        ("OS_APPLICATION_CREDENTIAL_SECRET", text(&credential["secret"])),
    ];
    let variables = Vec::from_iter(variables.into_iter().chain(authority));
    if json {
        say_json(&json!({ WRAPPER: credential, "environment": Value::from_iter(variables) }));
    } else if variables.iter().all(|(name, value)| say(&format!("export {name}={}", shell_word(value)))) {
        tell("Keep these lines: the secret cannot be shown again.");
    } else {
        return Err(Failure(Exit::Failed, "the output was cut short: revoke this token, and make another".into()));
    }
    Ok(())
}

async fn all(client: &Client, path: &str) -> Outcome<Vec<Value>> {
    Ok(client.0.list(Service::Identity, path, "application_credentials").await?)
}

async fn list(client: &Client, path: &str, json: bool) -> Outcome {
    let all = all(client, path).await?;
    if json {
        say_json(&json!({ "application_credentials": all }));
    } else if all.is_empty() {
        say("This user has no tokens. `lbaasd token create NAME` makes one, and --user shows another user's.");
    } else {
        let mut rows = vec![row(["NAME", "PROJECT", "ROLES", "EXPIRES", "ID"])];
        for it in &all {
            let project = it["project_name"].as_str().unwrap_or(text(&it["project_id"]));
            let roles = Vec::from_iter(items(&it["roles"]).map(|role| text(&role["name"]))).join(", ");
            let expires = match it["expires_at"].as_str().map(|time| format!("{time:.19}Z")) {
                Some(time) if time.parse().is_ok_and(|at: Timestamp| at < Timestamp::now()) => time + " (expired)",
                time => time.unwrap_or("never".into()),
            };
            rows.push(row([&cell(&it["name"]), project, &roles, &expires, text(&it["id"])]));
        }
        say_table(&rows);
    }
    Ok(())
}

async fn revoke(client: &Client, path: &str, name: &str, yes: bool, json: bool) -> Outcome {
    let all = all(client, path).await?;
    let credential = all.iter().find(|it| it["name"] == name || it["id"] == name).ok_or_else(|| {
        let fix = suggest(name, all.iter().map(|it| text(&it["name"])));
        Failure(Exit::NotFound, format!("this user has no token '{name}': {fix}. For another user's, give --user"))
    })?;
    confirm(&format!("Revoke {name}? Programs that use it can no longer sign in."), yes)?;
    client.delete(Service::Identity, &format!("{path}/{}", text(&credential["id"]))).await?;
    if json {
        say_json(&json!({ "revoked": credential }));
    } else {
        say(&format!("Revoked {}.", text(&credential["name"])));
    }
    Ok(())
}

pub async fn new_password(options: &Options, name: &str, yes: bool) -> Outcome {
    let client = options.client()?;
    let user = user_named(&client, name).await?;
    let is_own = client.0.token().await?["user"]["id"] == user["id"];
    confirm(&format!("Give {name} a new password? Any present one ends, with its sign-ins."), yes)?;
    let password = random_secret()?;
    let path = format!("/users/{}", text(&user["id"]));
    client.write(Service::Identity, Method::PATCH, &path, "user", json!({ "password": password })).await?.accepted()?;
    if options.json {
        say_json(&json!({ "user": user["name"], "password": password }));
    } else {
        say(&password);
    }
    match options.sign_in.state_folder().filter(|_| is_own) {
        Some(folder) => replace_password(folder, &password)?,
        None if is_own => tell("You sign in with this password. Put it into your openrc or clouds.yaml."),
        None => {}
    }
    Ok(())
}
