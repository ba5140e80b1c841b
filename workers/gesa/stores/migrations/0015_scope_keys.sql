-- The scope key 0 now means only that an outcome is joined by its id. The package `upgrade` rewrites the other rows.
ALTER TABLE $db.events
    MODIFY COLUMN kind Enum8('action' = 0, 'outcome' = 1, 'erased' = 2, 'shared' = 3, 'credit' = 4, 'combine' = 5,
        'subject_outcome' = 6, 'decision' = 7, 'erased_outcome' = 8, 'held' = 9, 'spent' = 10, 'lifted' = 11,
        'spilled' = 12, 'refused' = 13) CODEC(LZ4);

ALTER TABLE $db.episodes
    ADD COLUMN IF NOT EXISTS tally String COMMENT 'the running totals of an episode with very many credits' CODEC(LZ4);
