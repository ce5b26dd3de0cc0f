CREATE TABLE ag_behaviors (
    name text NOT NULL COLLATE pg_catalog."C",
    on_type text NOT NULL,
    pattern text NOT NULL,
    where_expr text NOT NULL,
    absent text NOT NULL,
    argv text NOT NULL,
    enabled integer NOT NULL
);
CREATE TABLE ag_config (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE ag_events (
    rid bigint NOT NULL,
    seq bigint NOT NULL,
    ts_ms bigint NOT NULL,
    caused_by bigint,
    type text NOT NULL COLLATE pg_catalog."C",
    actor text NOT NULL,
    payload text NOT NULL,
    ctx text,
    idem text COLLATE pg_catalog."C",
    model text,
    tool text,
    hash bytea,
    req_hash bytea,
    chain bytea,
    body_hash bytea,
    obj_kind text COLLATE pg_catalog."C",
    obj_n bigint,
    cost_usd double precision,
    tokens bigint,
    dur_ms bigint
);
CREATE TABLE ag_runs (
    rid bigint NOT NULL,
    run_id text NOT NULL,
    parent_rid bigint,
    fork_seq bigint,
    goal text NOT NULL,
    tags text NOT NULL,
    tag_hashes bytea[] NOT NULL,
    env text NOT NULL,
    status text NOT NULL,
    started_ms bigint NOT NULL,
    ended_ms bigint,
    chain_seed bytea,
    last_seq bigint NOT NULL,
    chain bytea
)
WITH (fillfactor='50');
ALTER TABLE ag_runs ALTER COLUMN rid ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ag_runs_rid_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO ag_behaviors VALUES ('b', 'x.go', '', '', '', '["true"]', 1);
INSERT INTO ag_config VALUES ('format', '1');
INSERT INTO ag_config VALUES ('identity', '7fd69b784df97e2994608e2c');
INSERT INTO ag_config VALUES ('erasures', '0');
INSERT INTO ag_events VALUES (1, 1, 1798216506577, NULL, 'run.started', 'runtime', '{"goal":"specimen"}', NULL, NULL, NULL, NULL, NULL, NULL, '\x87236e9c602629237aec8ddb09083aaf119e82dc0732f5c369a7d76de84b00af', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO ag_events VALUES (1, 2, 1798216507133, NULL, 'object.created', 'runtime', '{"kind":"a","data":{"z":1.0,"n":18446744073709551617},"id":"a#1"}', NULL, 'k', NULL, NULL, NULL, NULL, '\x31654967fb89c96272343298380fd321be81b9d81df7a40ea223e686ac9b4e9f', NULL, 'a', 1, NULL, NULL, NULL);
INSERT INTO ag_events VALUES (1, 3, 1798216507857, NULL, 'tool.requested', 'runtime', '{"name":"t","argv":["echo","hello"]}', '{"call":0}', NULL, NULL, 't', '\x052c94988749827a03beb041a4173cb0a7fa44b43f2ce1da3cacd59a38f38c2a', NULL, '\x0a857a7bab385d746ff39874bb641064532b7d2eb8a01dedb46d5bf186fc7668', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO ag_events VALUES (1, 4, 1798216507878, 3, 'tool.responded', 'runtime', '{"name":"t","exit":0,"stdout":"hello\n"}', '{"dur_ms":10}', NULL, NULL, 't', '\x1b84abafbfebe32ee3cf96ae0e19b1de44c9162e6e90455bcd59efaadc2675b4', '\x052c94988749827a03beb041a4173cb0a7fa44b43f2ce1da3cacd59a38f38c2a', '\x922b336b279bd691827e1808e385e0251a27653fa35fcc755b48fa8e14efc07a', NULL, NULL, NULL, NULL, NULL, 10);
INSERT INTO ag_events VALUES (1, 5, 1798216509778, NULL, 'run.ended', 'runtime', '{"status":"done"}', NULL, NULL, NULL, NULL, NULL, NULL, '\x419e69106a22c098bbd568be8fd76453ba5a15245278e8e5a3e0a31c305685c5', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO ag_events VALUES (2, 5, 1798216510501, NULL, 'object.created', 'runtime', '{"kind":"a","id":"a#2"}', NULL, NULL, NULL, NULL, NULL, NULL, '\x3f33ab4de1d0f6cc6964c44d0605d9cb903675ff6f9a5329ad230b80e515d089', NULL, 'a', 2, NULL, NULL, NULL);
INSERT INTO ag_runs OVERRIDING SYSTEM VALUE VALUES (1, 'r1798216506-a552', NULL, NULL, 'specimen', '["kept"]', '{"\\x27d2de754bf452ae2cebe613270899dae2a620fbe5498f55f2794c49a59a1e11"}', '{"harness":"0.3.0","build":"aa41392b1cc5","os":"Linux x86_64","sqlite":"3.51.1","python":"3.11.7"}', 'done', 1798216506557, 1798216509778, NULL, 5, '\x419e69106a22c098bbd568be8fd76453ba5a15245278e8e5a3e0a31c305685c5');
INSERT INTO ag_runs OVERRIDING SYSTEM VALUE VALUES (2, 'r1798216509-c78f', 1, 4, '', '[]', '{}', '{"harness":"0.3.0","build":"aa41392b1cc5","os":"Linux x86_64","sqlite":"3.51.1","python":"3.11.7"}', 'live', 1798216509065, NULL, '\x922b336b279bd691827e1808e385e0251a27653fa35fcc755b48fa8e14efc07a', 5, '\x3f33ab4de1d0f6cc6964c44d0605d9cb903675ff6f9a5329ad230b80e515d089');
SELECT pg_catalog.setval('ag_runs_rid_seq', 2, true);
ALTER TABLE ONLY ag_behaviors
    ADD CONSTRAINT ag_behaviors_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ag_config
    ADD CONSTRAINT ag_config_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ag_events
    ADD CONSTRAINT ag_events_pkey PRIMARY KEY (rid, seq);
ALTER TABLE ONLY ag_runs
    ADD CONSTRAINT ag_runs_pkey PRIMARY KEY (rid);
ALTER TABLE ONLY ag_runs
    ADD CONSTRAINT ag_runs_run_id_key UNIQUE (run_id);
CREATE INDEX ag_events_by_id ON ag_events USING btree (rid, obj_kind, obj_n, ((seq + 0))) WHERE (obj_n IS NOT NULL);
CREATE UNIQUE INDEX ag_events_by_key ON ag_events USING btree (rid, idem) WHERE (idem IS NOT NULL);
CREATE INDEX ag_events_by_type ON ag_events USING btree (rid, type, ((seq + 0)));
CREATE INDEX ag_responses_by_cause ON ag_events USING btree (rid, caused_by, ((seq + 0))) WHERE (type = ANY (ARRAY['llm.responded'::text, 'tool.responded'::text]));
CREATE INDEX ag_responses_by_hash ON ag_events USING btree (hash, rid, ((seq + 0))) WHERE (type = ANY (ARRAY['llm.responded'::text, 'tool.responded'::text]));
CREATE INDEX ag_responses_by_request ON ag_events USING btree (req_hash, rid, ((seq + 0))) WHERE (type = ANY (ARRAY['llm.responded'::text, 'tool.responded'::text]));
CREATE INDEX ag_runs_by_parent ON ag_runs USING btree (parent_rid) WHERE (parent_rid IS NOT NULL);
CREATE INDEX ag_runs_by_tag ON ag_runs USING gin (tag_hashes);
ALTER TABLE ONLY ag_runs
    ADD CONSTRAINT ag_runs_parent_rid_fkey FOREIGN KEY (parent_rid) REFERENCES ag_runs(rid);
