-- Outcomes in parts, and outcomes that name a subject. Earlier rows get the part 0, which has no name.
ALTER TABLE $db.events
    ADD COLUMN IF NOT EXISTS part UInt64 COMMENT 'XXH3-64 of the name of a part, or of the identity of a credit' CODEC(LZ4),
    MODIFY COLUMN kind Enum8('action' = 0, 'outcome' = 1, 'erased' = 2, 'shared' = 3, 'credit' = 4, 'combine' = 5,
        'subject_outcome' = 6, 'decision' = 7, 'erased_outcome' = 8) CODEC(LZ4);

-- An episode that is pending again has an outcome revision, and ranks with the complete. Stored rows keep their rank.
ALTER TABLE $db.episodes
    MODIFY COLUMN rank MATERIALIZED bitShiftLeft(toUInt128(action_revision), 65)
        + bitShiftLeft(toUInt128(greatest(toInt8(state), outcome_revision > 0)), 63) + outcome_revision;

-- Derived from events.
CREATE TABLE IF NOT EXISTS $db.subject_actions
(
    subject UInt64 COMMENT 'a hash of the scope, domain and subject' CODEC(LZ4),
    timestamp Int64 CODEC(LZ4),
    id String CODEC(LZ4),
    action_type UInt64 COMMENT 'XXH3-64' CODEC(LZ4),
    scope_key UInt64 CODEC(LZ4),
    rank UInt64 COMMENT 'twice the revision, and 1 more if the action has been moved from here' CODEC(LZ4)
)
ENGINE = ReplacingMergeTree(rank) ORDER BY (subject, timestamp, id)
SETTINGS $durable, index_granularity = 128, min_compress_block_size = 4096;

-- Every place from which an outcome has looked for its action.
CREATE TABLE IF NOT EXISTS $db.subject_outcomes
(
    subject UInt64 CODEC(LZ4),
    time Int64 CODEC(LZ4),
    action_type UInt64 COMMENT '0 for any' CODEC(LZ4),
    slot UInt64 COMMENT 'with the part, where the outcome is in events' CODEC(LZ4),
    part UInt64 CODEC(LZ4),
    domain String CODEC(LZ4),
    scope_key UInt64 CODEC(LZ4)
)
ENGINE = ReplacingMergeTree ORDER BY (subject, time, action_type, part)
SETTINGS $durable, index_granularity = 128, min_compress_block_size = 4096;

INSERT INTO $db.subject_actions
SELECT xxh3(concat(toString(xxh3(scope)), ':', toString(xxh3(domain)), ':', named.subject)), timestamp, current.id,
    xxh3(action_type), xxh3(scope), toUInt64(action_revision) * 2
FROM (SELECT scope, domain, timestamp, id, action_type, action_revision FROM $db.episodes FINAL WHERE state != 'void')
    AS current
INNER JOIN (
    SELECT scope_key, id, revision, multiIf(
        JSONType(body, 'subject') = 'String', JSONExtractString(body, 'subject'),
        extract(JSONExtractRaw(body, 'subject'), '^(-?[0-9]+)(?:[.]0*)?$')) AS subject
    FROM $db.events WHERE kind = 'action' AND scope_key != 0 AND subject != '') AS named
    ON named.scope_key = xxh3(scope) AND named.id = current.id AND named.revision = action_revision
SETTINGS join_algorithm = 'grace_hash', max_bytes_in_join = 500000000;

ALTER TABLE $db.erasures ADD COLUMN IF NOT EXISTS outcomes UInt64;

ALTER TABLE $db.rejects ADD COLUMN IF NOT EXISTS source String COMMENT 'JSON, for the record of a source';
