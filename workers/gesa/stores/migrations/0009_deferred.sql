-- Actions that Personalizer's `rank` chose with `deferActivation`. One becomes an event only when it is activated.
CREATE TABLE IF NOT EXISTS $db.deferred
(
    scope String,
    id String,
    domain String,
    body String,
    stored_at DateTime64(6) DEFAULT now64(6)
)
ENGINE = ReplacingMergeTree(stored_at) ORDER BY (scope, id)
TTL toDateTime(stored_at) + INTERVAL 30 DAY
SETTINGS $durable, index_granularity = 256;
