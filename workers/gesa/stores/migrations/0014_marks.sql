-- For the dashboard, which reads no bodies. Earlier rows get theirs from the body, and keep them once they are merged.
-- Of those, an outcome that was observed about when it was stored is taken to have stated no time.
ALTER TABLE $db.episodes
    ADD COLUMN IF NOT EXISTS marks UInt8
    DEFAULT JSONExtractBool(body, 'holdout') + 2 * JSONExtractBool(body, 'outcome', 'assumed')
        + 4 * (abs(sequence - observed) < 60000000) + 8 * (JSONExtractString(body, 'subject') != '')
    COMMENT '1: held out, 2: assumed, 4: the outcome stated no time, 8: it has a subject' CODEC(LZ4),
    ADD COLUMN IF NOT EXISTS unit UInt64
    DEFAULT multiIf(JSONExtractString(body, 'subject') != '', xxh3(JSONExtractString(body, 'subject')),
        JSONHas(body, 'action', 'slot') AND JSONExtractString(body, 'action', 'queryId') != '',
        xxh3(JSONExtractString(body, 'action', 'queryId')), 0)
    COMMENT 'XXH3-64 of what counts once in the uplift: the subject, or the query of several slots' CODEC(LZ4);
