-- Ids belong to their scope. No row is rewritten: earlier ones get the scope key 0, which names no scope.

ALTER TABLE $db.events
    ADD COLUMN IF NOT EXISTS scope_key UInt64 COMMENT 'XXH3-64 of the scope, or 0 if none was named' CODEC(LZ4),
    MODIFY COLUMN kind Enum8('action' = 0, 'outcome' = 1, 'erased' = 2, 'shared' = 3) CODEC(LZ4);

ALTER TABLE $db.deadlines
    ADD COLUMN IF NOT EXISTS scope_key UInt64,
    MODIFY ORDER BY (owner, due, id, scope_key);
