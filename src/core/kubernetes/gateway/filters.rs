//! A rule's filters as a policy's settings. The API's own types judge them, so that lbaasd refuses no Gateway for one route.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::objects::{Filter, Header, HeaderFilter, UrlFilter};
use crate::model::{FromField, HeaderEdits, PolicyOptions, Redirect, Rewrite, is_default};

/// Also the redirect, if the rule has one. The error is a sentence.
pub fn read(filters: &[Filter]) -> Result<(PolicyOptions, Option<Redirect>), String> {
    let mut options = PolicyOptions::default();
    let mut redirect = None;
    for filter in filters {
        let complain = |rule| format!("The filter {} {rule}.", filter.kind);
        match filter.kind.as_str() {
            "RequestHeaderModifier" => {
                options.request_headers = edits(&filter.request_header_modifier).map_err(complain)?
            }
            "ResponseHeaderModifier" => {
                options.response_headers = edits(&filter.response_header_modifier).map_err(complain)?
            }
            "URLRewrite" => {
                let rewrite = Rewrite::from_field(rewrite_fields(&filter.url_rewrite)).map_err(complain)?;
                options.rewrite = Some(rewrite).filter(|it| !is_default(it));
            }
            "RequestRedirect" => redirect = Some(redirect_of(&filter.request_redirect).map_err(complain)?),
            _ => return Err(complain("is not offered".into())),
        }
    }
    Ok((options, redirect))
}

fn edits(filter: &HeaderFilter) -> Result<Option<HeaderEdits>, String> {
    // Of those with one name, the first counts.
    let values = |headers: &[Header]| {
        BTreeMap::from_iter(headers.iter().rev().map(|it| (it.name.to_ascii_lowercase(), it.value.trim().to_owned())))
    };
    let remove = BTreeSet::from_iter(filter.remove.iter().map(|name| name.to_ascii_lowercase()));
    let edits =
        HeaderEdits::from_field(json!({ "set": values(&filter.set), "add": values(&filter.add), "remove": remove }))?;
    Ok(Some(edits).filter(|it| !is_default(it)))
}

fn rewrite_fields(UrlFilter { hostname, path, .. }: &UrlFilter) -> Value {
    let path_text = |text: &Option<String>| text.clone().map(|text| if text.is_empty() { "/".into() } else { text });
    json!({ "host": hostname, "path": path_text(&path.replace_full_path), "path_prefix": path_text(&path.replace_prefix_match) })
}

fn redirect_of(filter: &UrlFilter) -> Result<Redirect, String> {
    let mut fields = rewrite_fields(filter);
    fields["scheme"] = json!(filter.scheme.as_deref().unwrap_or("http"));
    fields["port"] = json!(filter.port);
    fields["status"] = json!(filter.status_code);
    // The stand-in for the scheme lets one pass that changes nothing.
    Redirect::from_field(fields).map(|it| Redirect { scheme: it.scheme.filter(|_| filter.scheme.is_some()), ..it })
}
