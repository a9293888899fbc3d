//! The parameters and bodies of the controller's routes.

use axum::extract::{FromRequest, FromRequestParts, Multipart, Request};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use sluicer_error::{Error, Result};
use sluicer_proto::ingest::v1::TableType;
use sluicer_rpc::Node;

use super::reply::Refusal;

pub struct Params(Vec<(String, String)>);

impl FromRequestParts<Node> for Params {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, _: &Node) -> Result<Self, Refusal> {
        Ok(Self(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()))
    }
}

impl Params {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// A parameter that is repeated, or has commas.
    pub fn list(&self, name: &str) -> Vec<String> {
        let values = self.0.iter().filter(|(own, _)| own == name);
        values.flat_map(|(_, value)| value.split(',')).map(String::from).collect()
    }

    /// For routes where a filter that was passed over would give a wrong answer, or remove too much.
    pub fn allow_only(&self, names: &[&str]) -> Result<()> {
        let other = self.0.iter().find(|(own, _)| !names.contains(&&**own));
        other.map_or(Ok(()), |(name, _)| Err(Error::unsupported(format_args!("the parameter [{name}] here"))))
    }

    pub fn table_type(&self) -> Result<Option<TableType>> {
        let parse = |name: &str| {
            let found = [TableType::Offline, TableType::Realtime]
                .into_iter()
                .find(|own| type_name(*own).eq_ignore_ascii_case(name));
            found.ok_or_else(|| Error::illegal_argument(format!("[type] must be OFFLINE or REALTIME, but is [{name}]")))
        };
        self.get("type").filter(|name| !name.is_empty()).map(parse).transpose()
    }

    /// A table's name, with the type that the parameter `type` asks for.
    pub fn typed(&self, table: String) -> Result<String> {
        let suffix = self.table_type()?.map(|own| format!("_{}", type_name(own)));
        let missing = suffix.filter(|suffix| !table.to_ascii_uppercase().ends_with(suffix));
        Ok(table + &missing.unwrap_or_default())
    }
}

pub fn type_name(table_type: TableType) -> &'static str {
    if table_type == TableType::Realtime { "REALTIME" } else { "OFFLINE" }
}

/// The text of the body, or of the first part of a form.
pub struct Definition(pub String);

impl FromRequest<Node> for Definition {
    type Rejection = Refusal;

    async fn from_request(request: Request, node: &Node) -> Result<Self, Refusal> {
        let is_form = request.headers().get(CONTENT_TYPE).is_some_and(|own| own.as_bytes().starts_with(b"multipart/"));
        let bytes = if is_form {
            let mut form = Multipart::from_request(request, node).await?;
            form.next_field().await?.ok_or_else(|| Error::illegal_argument("the form is empty"))?.bytes().await?
        } else {
            // The port has already read it.
            axum::body::to_bytes(request.into_body(), usize::MAX).await.map_err(Error::internal)?
        };
        Ok(Self(String::from_utf8(bytes.into()).map_err(|_| Error::illegal_argument("the JSON must be UTF-8"))?))
    }
}
