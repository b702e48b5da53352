CREATE TABLE usage (
    period   TEXT    NOT NULL, -- 'hour', 'day' or 'month'; each count is in one row of each
    start    INTEGER NOT NULL, -- Unix seconds
    tenant   TEXT    NOT NULL, -- '' for clients that belong to no tenant
    service  TEXT    NOT NULL,
    requests INTEGER NOT NULL,
    cost     INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    refused  INTEGER NOT NULL,
    PRIMARY KEY (period, start, tenant, service)
) WITHOUT ROWID;

-- The kernel's counters, as far as `usage` includes them.
CREATE TABLE last_read (
    instance INTEGER NOT NULL, -- the set of maps that they were read from
    meter    INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    cost     INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    refused  INTEGER NOT NULL,
    PRIMARY KEY (instance, meter)
) WITHOUT ROWID;
