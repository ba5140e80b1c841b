-- Every revision of every fact as it was given, and the marks of erased ones. The earliest stored stands.
CREATE TABLE IF NOT EXISTS $db.facts
(
    slot UInt64 COMMENT 'owning partition in the top 16 bits, then the top 48 bits of the identity' CODEC(NONE),
    revision UInt64 COMMENT '0 in a mark that erases every revision' CODEC(LZ4),
    identity UInt64 COMMENT 'a hash of the scope, name and id' CODEC(NONE),
    is_erased Bool CODEC(LZ4),
    subject UInt64 COMMENT 'XXH3-64, or 0 for none' CODEC(NONE),
    time Int64 CODEC(LZ4),
    changed Int64 COMMENT 'the least Int64 in a correction' CODEC(LZ4),
    digest UInt64 COMMENT 'XXH3-64 of the body' CODEC(NONE),
    record_time Int64 CODEC(LZ4),
    is_deleted Bool CODEC(LZ4),
    scope_key UInt64 CODEC(LZ4),
    name String CODEC(LZ4),
    body String CODEC(LZ4),
    precedence UInt64 DEFAULT bitNot(toUInt64(toUnixTimestamp64Micro(now64(6)))) CODEC(LZ4)
)
ENGINE = ReplacingMergeTree(precedence) PRIMARY KEY slot ORDER BY (slot, revision, identity, is_erased)
SETTINGS $durable, index_granularity = 256, min_compress_block_size = 4096, min_bytes_for_wide_part = 1000000;

-- Derived from facts: each subject's timeline.
CREATE TABLE IF NOT EXISTS $db.subject_facts
(
    scope_key UInt64 CODEC(LZ4),
    subject UInt64 CODEC(LZ4),
    name String CODEC(LZ4),
    id String CODEC(LZ4),
    revision UInt64 CODEC(LZ4),
    time Int64 CODEC(LZ4),
    changed Int64 CODEC(LZ4),
    role UInt8 COMMENT '0 counts; 1 is deleted or of another subject; 2 clears the earlier ones' CODEC(LZ4),
    payload String COMMENT 'the values, as JSON' CODEC(LZ4),
    identity UInt64 CODEC(NONE)
)
ENGINE = ReplacingMergeTree PRIMARY KEY (scope_key, subject) ORDER BY (scope_key, subject, identity, revision)
SETTINGS $durable, index_granularity = 256, min_compress_block_size = 4096;

ALTER TABLE $db.allocations ADD COLUMN IF NOT EXISTS features String COMMENT 'JSON: those that gesa filled in' CODEC(LZ4);

ALTER TABLE $db.erasures ADD COLUMN IF NOT EXISTS facts UInt64;
