//! Every failure as `{"error": "…"}`.

use std::fmt::Display;

use axum::Json;
use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use crate::api::Failure;
use crate::daemon::mailbox::Stopping;
use crate::text;

/// As long as the longest argument that Linux lets a shell pass to `throttle set`, and its JSON.
pub const MAX_BODY_BYTES: usize = 256 << 10;
/// Room for a config error with its line and suggestion, but not for a body echoed back.
const MAX_MESSAGE_CHARACTERS: usize = 2000;

pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn bad_request(cause: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }
}

/// A request that was understood, but cannot be carried out.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
    }
}

impl From<Stopping> for Refusal {
    fn from(error: Stopping) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = text::excerpt(&self.1, MAX_MESSAGE_CHARACTERS).into_owned();
        (self.0, Json(Failure { error })).into_response()
    }
}

/// A JSON body under any `Content-Type`, so that a plain `curl -d` works.
pub struct JsonBody<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await.map_err(|error| {
            let cause = error.body_text();
            Refusal(
                error.status(),
                format!("{cause} (at most {MAX_BODY_BYTES} bytes)"),
            )
        })?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(json)
            .map(Self)
            .map_err(|error| Refusal::bad_request(format!("bad body: {error}")))
    }
}

/// Rewords axum's own refusals (no such route, a bad path or query), which are plain text.
pub async fn as_json(response: Response) -> Response {
    let code = response.status();
    let kind = response.headers().get(header::CONTENT_TYPE);
    if code.is_success() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let message = match to_bytes(response.into_body(), MAX_BODY_BYTES).await {
        Ok(said) if !said.is_empty() => String::from_utf8_lossy(&said).into_owned(),
        _ => code.to_string(),
    };
    Refusal(code, message).into_response()
}
