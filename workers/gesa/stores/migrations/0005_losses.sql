-- Input that left Kafka before it was read.
CREATE TABLE IF NOT EXISTS $db.losses
(
    topic String,
    topic_id String COMMENT 'tells a topic from an earlier one of its name',
    partition Int32 COMMENT '-1 for the whole topic',
    offset Int64 COMMENT 'the first that was lost',
    records Int64 COMMENT '-1 if it cannot be known',
    cause String,
    time Int64
)
ENGINE = ReplacingMergeTree(records) ORDER BY (topic, topic_id, partition, offset)
SETTINGS $durable;

ALTER TABLE $db.conversation_episodes ADD COLUMN IF NOT EXISTS tags String;

-- Else a replica counts towards the quorum for a part that a power cut would take from it.
ALTER TABLE $db.meta MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.events MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.episodes MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.deadlines MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.rejects MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.traces MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.conversations MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.conversation_episodes MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.tombstones MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.erasures MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
ALTER TABLE $db.migrations MODIFY SETTING min_compressed_bytes_to_fsync_after_fetch = 1;
