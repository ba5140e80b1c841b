-- Append-only: each change of a stored setting. Taken in order, they give the current ones.
CREATE TABLE IF NOT EXISTS $db.settings
(
    time Int64,
    path Array(String),
    value String COMMENT 'JSON; null unsets'
)
ENGINE = ReplacingMergeTree ORDER BY (time, path)
SETTINGS $durable;
