-- What gesa filled in, as the sender left it out. Of earlier rows, only a missing time can still be told.
ALTER TABLE $db.episodes
    ADD COLUMN IF NOT EXISTS implied UInt8
    DEFAULT timestamp = observed AND abs(sequence - timestamp) < 60000000
    COMMENT '1: the timestamp, 2: success' CODEC(LZ4);
