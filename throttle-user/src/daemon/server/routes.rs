//! One short handler for each route.

use std::cmp::Reverse;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router, middleware};
use futures_util::StreamExt;
use serde::Deserialize;

use super::Backend;
use super::failure::{self, JsonBody, Refusal};
use crate::api::admission::{LatencyReport, Level};
use crate::api::gate::SourcesQuery;
use crate::api::incident::{Incident, Summary};
use crate::api::usage::Flushed;
use crate::api::{Explanation, Outcome, RecordedChange, Senders, Status};
use crate::daemon::engine::Ending;
use crate::daemon::policy_manager::PolicyManager;
use crate::daemon::restart;
use crate::policy::{Change, parse};

type Answer<T> = Result<Json<T>, Refusal>;

pub fn router(backend: Backend) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/level", get(level))
        .route("/v1/sources", get(sources))
        .route("/v1/explain/{address}", get(explain))
        .route("/v1/report", post(report))
        .route("/v1/events", get(events))
        .route("/v1/incidents", get(incidents))
        .route("/v1/incidents/{id}", get(incident))
        .route("/v1/changes", get(changes).post(change).delete(undo_all))
        .route("/v1/changes/latest", delete(undo_latest))
        .route("/v1/changes/{id}", delete(undo))
        .route("/v1/usage/flush", post(flush_usage))
        .route("/v1/reload", post(reload))
        .route("/v1/restart", post(restart))
        .route("/v1/detach", post(detach))
        .layer(DefaultBodyLimit::max(failure::MAX_BODY_BYTES))
        .layer(middleware::map_response(failure::as_json))
        .with_state(backend)
}

async fn status(State(backend): State<Backend>) -> Answer<Status> {
    Ok(Json(backend.engine.ask(|engine| engine.status()).await?))
}

async fn level(backend: State<Backend>) -> Answer<Level> {
    Ok(Json(status(backend).await?.0.admission.level))
}

async fn sources(
    State(backend): State<Backend>,
    Query(query): Query<SourcesQuery>,
) -> Answer<Senders> {
    let listed = backend
        .engine
        .ask(move |engine| (engine.sources(query.limit), engine.clients()));
    let (sources, mut clients) = listed.await?;
    clients.sort_by_key(|it| Reverse(it.requests));
    clients.truncate(query.limit);
    let sources = sources?.sources;
    Ok(Json(Senders { sources, clients }))
}

async fn explain(
    State(backend): State<Backend>,
    Path(address): Path<String>,
) -> Answer<Explanation> {
    let address = parse::address(&address).map_err(Refusal::bad_request)?;
    let explained = backend.engine.ask(move |engine| engine.explain(address));
    Ok(Json(explained.await??))
}

async fn report(State(backend): State<Backend>, body: JsonBody<LatencyReport>) -> Answer<()> {
    let taken = backend
        .engine
        .ask(move |engine| engine.take_report(&body.0));
    Ok(Json(taken.await??))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventsQuery {
    #[serde(default)]
    follow: bool,
}

async fn events(State(backend): State<Backend>, Query(query): Query<EventsQuery>) -> Response {
    let events = if query.follow {
        backend.journal.follow().boxed()
    } else {
        futures_util::stream::iter(backend.journal.recent()).boxed()
    };
    let lines = events.map(|event| serde_json::to_string(&event).map(|line| line + "\n"));
    let kind = [(CONTENT_TYPE, "application/x-ndjson")];
    (kind, Body::from_stream(lines)).into_response()
}

async fn incidents(State(backend): State<Backend>) -> Answer<Vec<Summary>> {
    Ok(Json(backend.incidents.ask(|it| it.list()).await?))
}

async fn incident(State(backend): State<Backend>, Path(id): Path<u64>) -> Answer<Incident> {
    Ok(Json(backend.incidents.ask(move |it| it.get(id)).await??))
}

async fn changes(State(backend): State<Backend>) -> Answer<Vec<RecordedChange>> {
    let listed = backend.manager.ask(|manager| manager.changes().to_vec());
    Ok(Json(listed.await?))
}

async fn change(State(backend): State<Backend>, body: JsonBody<Change>) -> Answer<Outcome> {
    Ok(Json(
        backend
            .manager
            .ask(|manager| manager.change(body.0))
            .await??,
    ))
}

async fn undo(State(backend): State<Backend>, Path(id): Path<u64>) -> Answer<Outcome> {
    Ok(Json(
        backend
            .manager
            .ask(move |manager| manager.undo(id))
            .await??,
    ))
}

async fn undo_latest(State(backend): State<Backend>) -> Answer<Outcome> {
    Ok(Json(
        backend.manager.ask(PolicyManager::undo_latest).await??,
    ))
}

async fn undo_all(State(backend): State<Backend>) -> Answer<Outcome> {
    Ok(Json(backend.manager.ask(PolicyManager::undo_all).await??))
}

async fn flush_usage(State(backend): State<Backend>) -> Answer<Flushed> {
    let metering = backend.engine.ask(|engine| engine.metering()).await?;
    Ok(Json(metering.flush().await?))
}

async fn reload(State(backend): State<Backend>) -> Answer<Outcome> {
    Ok(Json(backend.manager.ask(PolicyManager::reload).await??))
}

async fn restart(State(backend): State<Backend>) -> Answer<Status> {
    // The trial must read the state as the successor will find it.
    backend
        .manager
        .ask(PolicyManager::save_for_restart)
        .await??;
    restart::trial_start().await?;
    Ok(Json(backend.manager.ask(PolicyManager::restart).await??))
}

/// Answers with the last status of this process.
async fn detach(State(backend): State<Backend>) -> Answer<Status> {
    let last = backend.engine.ask(|engine| {
        engine.end(Ending::Detach);
        engine.status()
    });
    Ok(Json(last.await?))
}
