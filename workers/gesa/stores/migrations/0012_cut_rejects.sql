ALTER TABLE $db.rejects ADD COLUMN IF NOT EXISTS truncated Bool COMMENT 'whether original is only the start of the record';
