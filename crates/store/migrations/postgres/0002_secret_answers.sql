-- Secret answers are masked in every session, so they must be found without reading the logs.
ALTER TABLE session_secrets ADD COLUMN is_answer BIGINT NOT NULL DEFAULT 0;

UPDATE session_secrets SET is_answer = 1 WHERE EXISTS (
    SELECT 1 FROM events
    WHERE events.session_id = session_secrets.session_id AND type = 'interaction.resolved' AND strpos(data, session_secrets.id) > 0
);

CREATE INDEX secret_answers ON session_secrets (id) WHERE is_answer = 1;
