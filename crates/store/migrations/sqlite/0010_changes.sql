-- The list of changes. `summary` is the change as JSON, without its time. `seq` is its session's head when that last
-- differed. `has_pull_request` says that the change is open and has one.
CREATE TABLE changes (
    session_id       TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    seq              INTEGER NOT NULL,
    updated_at       INTEGER NOT NULL DEFAULT 0,
    status           TEXT NOT NULL DEFAULT '',
    is_open          INTEGER NOT NULL DEFAULT 0,
    needs_person     INTEGER NOT NULL DEFAULT 0,
    is_queued        INTEGER NOT NULL DEFAULT 0,
    has_pull_request INTEGER NOT NULL DEFAULT 0,
    summary          TEXT
) STRICT;
CREATE INDEX changes_by_seq ON changes (seq);
CREATE INDEX changes_open ON changes (seq) WHERE is_open = 1;
CREATE INDEX changes_queued ON changes (seq) WHERE is_queued = 1;
CREATE INDEX changes_with_pull_request ON changes (seq) WHERE has_pull_request = 1;
CREATE INDEX changes_without_summary ON changes (seq) WHERE summary IS NULL;

-- Only a replay can give the summaries of the worktrees that are there already. The server fills them in as it starts.
INSERT INTO changes (session_id, seq)
SELECT id, head FROM sessions WHERE parent_id IS NULL AND summary LIKE '%"worktree":{%';

-- Sessions are listed by `used`: their head when they were last used. What Drover does for a change by itself, such as
-- reading its pull request, leaves that as it is.
ALTER TABLE sessions ADD COLUMN used INTEGER NOT NULL DEFAULT 0;
DROP INDEX sessions_by_head;
UPDATE sessions SET used = head;
CREATE INDEX sessions_by_use ON sessions (used);
