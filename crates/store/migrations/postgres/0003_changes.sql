-- The same as SQLite's format 10, whose migration explains it.
CREATE TABLE changes (
    session_id TEXT COLLATE "C" PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    updated_at BIGINT NOT NULL DEFAULT 0,
    status TEXT COLLATE "C" NOT NULL DEFAULT '',
    is_open BIGINT NOT NULL DEFAULT 0,
    needs_person BIGINT NOT NULL DEFAULT 0,
    is_queued BIGINT NOT NULL DEFAULT 0,
    has_pull_request BIGINT NOT NULL DEFAULT 0,
    summary TEXT COLLATE "C"
);
CREATE INDEX changes_by_seq ON changes (seq);
CREATE INDEX changes_open ON changes (seq) WHERE is_open = 1;
CREATE INDEX changes_queued ON changes (seq) WHERE is_queued = 1;
CREATE INDEX changes_with_pull_request ON changes (seq) WHERE has_pull_request = 1;
CREATE INDEX changes_without_summary ON changes (seq) WHERE summary IS NULL;

INSERT INTO changes (session_id, seq)
SELECT id, head FROM sessions WHERE parent_id IS NULL AND summary LIKE '%"worktree":{%';

ALTER TABLE sessions ADD COLUMN used BIGINT NOT NULL DEFAULT 0;
DROP INDEX sessions_by_head;
UPDATE sessions SET used = head;
CREATE INDEX sessions_by_use ON sessions (used);
