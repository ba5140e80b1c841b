-- Kept models, and for each domain a mark that says which of them an erasure has made unusable.
CREATE TABLE IF NOT EXISTS $db.models
(
    domain String COMMENT 'a hash of the scope and the domain' CODEC(LZ4),
    id String COMMENT 'empty in a mark' CODEC(LZ4),
    read_at Int64 COMMENT 'when its episodes began to be read; in a mark, the last such time that is too early' CODEC(LZ4),
    kept_at Int64 CODEC(LZ4),
    expires_at Int64 CODEC(LZ4),
    episodes UInt64 CODEC(LZ4),
    recipe UInt64 COMMENT 'a hash of the settings that it was fitted by; 0 if it was fitted as of a past time' CODEC(LZ4),
    body String CODEC(LZ4),
    stored_at DateTime64(6) DEFAULT now64(6) CODEC(LZ4)
)
ENGINE = ReplacingMergeTree(stored_at) ORDER BY (domain, id)
TTL toDateTime(intDiv(expires_at, 1000000))
SETTINGS $durable, index_granularity = 1, min_bytes_for_wide_part = 0;
