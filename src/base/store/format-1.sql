PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
CREATE TABLE workspaces (path BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE trust (workspace BLOB PRIMARY KEY, digest TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE withheld (path BLOB PRIMARY KEY, link BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE told (workspace BLOB, topic TEXT, PRIMARY KEY (workspace, topic)) WITHOUT ROWID;
CREATE TABLE grants (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    action TEXT NOT NULL,
    pattern TEXT NOT NULL,
    workspace BLOB NOT NULL, -- empty: everywhere
    created INTEGER NOT NULL,
    UNIQUE (action, pattern, workspace)
);
CREATE TABLE sessions (
    agent TEXT,
    id TEXT,
    agents_id TEXT NOT NULL,
    workspace BLOB NOT NULL,
    cwd TEXT NOT NULL,
    policy TEXT NOT NULL,
    title TEXT,
    updated INTEGER NOT NULL,
    PRIMARY KEY (agent, id)
) WITHOUT ROWID;
CREATE TABLE audit (sequence INTEGER PRIMARY KEY, workspace TEXT, session TEXT, record TEXT NOT NULL);
INSERT INTO workspaces VALUES (x'2f70');
INSERT INTO trust VALUES (x'2f70', 'digest');
INSERT INTO withheld VALUES (x'2f702f61', x'');
INSERT INTO told VALUES (x'2f70', 'topic');
INSERT INTO grants VALUES (1, 'shell', 'cargo test *', x'2f70', 1), (2, 'net.connect', 'a.example', x'', 2), (3, 'shell', 'ls *', x'2f71', 3);
INSERT INTO sessions VALUES ('claude', 's', 's', x'2f70', '/p', 'ask', 'A title', 1);
INSERT INTO audit VALUES (1, '/p', 's', '{"id":"01900000-0000-7000-8000-000000000000","time":"2026-01-01T00:00:00Z","principal":"agent:claude","workspace":"/p","session":"s","action":"shell","subject":"ls","rule":"policy: auto","outcome":"allowed"}');
