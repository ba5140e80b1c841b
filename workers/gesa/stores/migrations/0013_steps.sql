-- What replay searches. Earlier rows get theirs from the traces, when their scope is first replayed.
ALTER TABLE $db.conversation_episodes
    ADD COLUMN IF NOT EXISTS words String COMMENT 'the hashes and counts of the terms of all steps',
    ADD COLUMN IF NOT EXISTS passages String COMMENT 'MessagePack: turn ids, and their embeddings in int8';
