//! One cloud of a `clouds.yaml`, under that file's own names.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Service;

/// A struct of optional texts, which can be laid over another and read from the environment.
macro_rules! settings {
    ($name:ident { $($field:ident),+ $(,)? } $($inner:ident: $type:ty)?) => {
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub struct $name { $(pub $field: Option<String>,)+ $(pub $inner: $type)? }

        impl $name {
            pub fn over(self, other: Self) -> Self {
                Self { $($field: self.$field.or(other.$field),)+ $($inner: self.$inner.over(other.$inner))? }
            }

            /// `get` is given names such as `OS_AUTH_URL`.
            pub fn from_variables(get: &impl Fn(&str) -> Option<String>) -> Self {
                let get_field = |name: &str| get(&format!("OS_{}", name.to_uppercase())).filter(|text| !text.is_empty());
                Self { $($field: get_field(stringify!($field)),)+ $($inner: <$type>::from_variables(get))? }
            }
        }
    };
}

settings!(Account {
    profile, auth_type, region_name, interface, cacert, cert, key, verify, insecure, identity_endpoint_override,
    network_endpoint_override, key_manager_endpoint_override, load_balancer_endpoint_override,
} auth: Auth);

settings!(Auth {
    auth_url,
    endpoint,
    token,
    username,
    user_id,
    password,
    user_domain_name,
    user_domain_id,
    project_name,
    project_id,
    tenant_name,
    project_domain_name,
    project_domain_id,
    domain_name,
    domain_id,
    application_credential_id,
    application_credential_name,
    application_credential_secret,
});

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Account(..)")
    }
}

impl Account {
    /// There is no Keystone. It has an endpoint, and perhaps a token.
    pub fn is_direct(&self) -> bool {
        matches!(self.auth_type.as_deref(), Some("none" | "noauth" | "admin_token" | "token_endpoint"))
    }

    pub fn verifies(&self) -> bool {
        let is = |flag: &Option<String>, words: [&str; 4]| {
            flag.as_ref().is_some_and(|flag| words.contains(&&*flag.to_lowercase()))
        };
        !is(&self.insecure, ["true", "yes", "on", "1"]) && !is(&self.verify, ["false", "no", "off", "0"])
    }

    /// Where to sign in. Commas separate the addresses of several controllers.
    pub fn identity_urls(&self) -> Vec<&str> {
        let set = self.identity_endpoint_override.iter().chain(&self.auth.auth_url).take(1);
        set.flat_map(|list| list.split(',')).map(str::trim).filter(|url| !url.is_empty()).collect()
    }

    /// The URL that wins over the catalog's. `place` chooses among the [identity service's](Self::identity_urls).
    pub(super) fn fixed_url(&self, service: Service, place: usize) -> Option<&str> {
        let set = match service {
            Service::Identity => return self.identity_urls().get(place).copied(),
            Service::Network => self.network_endpoint_override.as_ref(),
            Service::KeyManager => self.key_manager_endpoint_override.as_ref(),
            Service::LoadBalancer => self.load_balancer_endpoint_override.as_ref().or(self.auth.endpoint.as_ref()),
        };
        set.map(String::as_str)
    }

    /// The body with which to sign in, or the setting that it lacks.
    pub fn credentials(&self) -> Result<Value, &'static str> {
        let auth = &self.auth;
        auth.auth_url.as_ref().ok_or("auth_url")?;
        let domain = |id: &Option<String>, name: &Option<String>| {
            let own = id.as_ref().map(|id| json!({ "id": id })).or(name.as_ref().map(|name| json!({ "name": name })));
            let common = auth.domain_name.as_ref().map(|name| json!({ "name": name }));
            own.or(common).unwrap_or_else(|| json!({ "id": auth.domain_id.as_deref().unwrap_or("default") }))
        };
        let reference = |id: &Option<String>, name: Option<&String>, domain| {
            id.as_ref().map(|id| json!({ "id": id })).or(name.map(|name| json!({ "name": name, "domain": domain })))
        };
        let user =
            reference(&auth.user_id, auth.username.as_ref(), domain(&auth.user_domain_id, &auth.user_domain_name));
        if let Some(secret) = &auth.application_credential_secret {
            let credential = match (&auth.application_credential_id, &auth.application_credential_name) {
                (Some(id), _) => json!({ "id": id, "secret": secret }),
                (None, Some(name)) => json!({ "name": name, "secret": secret, "user": user.ok_or("username")? }),
                (None, None) => return Err("application_credential_id"),
            };
            // It brings its own scope.
            return Ok(
                json!({ "auth": { "identity": { "methods": ["application_credential"], "application_credential": credential } } }),
            );
        }
        let identity = match (&auth.token, &auth.password) {
            (Some(token), None) => json!({ "methods": ["token"], "token": { "id": token } }),
            (_, password) => {
                let mut user = user.ok_or("username")?;
                user["password"] = json!(password.as_ref().ok_or("password")?);
                json!({ "methods": ["password"], "password": { "user": user } })
            }
        };
        let name = auth.project_name.as_ref().or(auth.tenant_name.as_ref());
        let project = reference(&auth.project_id, name, domain(&auth.project_domain_id, &auth.project_domain_name));
        Ok(json!({ "auth": { "identity": identity, "scope": { "project": project.ok_or("project_name")? } } }))
    }
}
