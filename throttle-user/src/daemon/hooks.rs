//! Commands and webhooks run on events.
