-- The package `upgrade` fills this in for the rows that are pending already, as only the decoder can read an action.
ALTER TABLE $db.episodes
    ADD COLUMN IF NOT EXISTS action String COMMENT 'the action as given, while the episode is pending' CODEC(LZ4);
