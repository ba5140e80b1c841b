-- Which rows without ids each file has brought, so that equal rows of two files are two episodes.
CREATE TABLE IF NOT EXISTS $db.imports
(
    series UInt64 COMMENT 'a file, in all its versions',
    name UInt64 COMMENT 'a hash of its name',
    body String COMMENT '8 bytes of the fingerprint of each row that the series did not have before',
    stored_at DateTime64(6) DEFAULT now64(6)
)
ENGINE = ReplacingMergeTree ORDER BY (series, name, cityHash64(body))
SETTINGS $durable;
