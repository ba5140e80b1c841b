-- The embeddings of `context.text`. They derive from `episodes`, and are kept only to spare the work.
CREATE TABLE IF NOT EXISTS $db.vectors
(
    scope String,
    domain String,
    timestamp Int64,
    id String,
    digest UInt64 COMMENT 'of the model and the text',
    vector String COMMENT 'float16' CODEC(NONE)
)
ENGINE = ReplacingMergeTree ORDER BY (scope, domain, timestamp, id)
SETTINGS $durable, index_granularity = 512;
