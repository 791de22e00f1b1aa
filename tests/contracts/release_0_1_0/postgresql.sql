CREATE TABLE public.actions (
    id character varying NOT NULL,
    at double precision NOT NULL,
    outcome character varying NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.agent_anchor (
    id character varying NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.agent_memories (
    id bigint NOT NULL,
    at double precision NOT NULL,
    body text NOT NULL
);
CREATE SEQUENCE public.agent_memories_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.agent_memories_id_seq OWNED BY public.agent_memories.id;
CREATE TABLE public.agent_messages (
    id bigint NOT NULL,
    at double precision NOT NULL,
    run_id bigint NOT NULL,
    role character varying NOT NULL,
    body text NOT NULL
);
CREATE SEQUENCE public.agent_messages_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.agent_messages_id_seq OWNED BY public.agent_messages.id;
CREATE TABLE public.agent_runs (
    id bigint NOT NULL,
    at double precision NOT NULL,
    saw_through bigint NOT NULL,
    tokens bigint NOT NULL,
    body text NOT NULL
);
CREATE SEQUENCE public.agent_runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.agent_runs_id_seq OWNED BY public.agent_runs.id;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.alerts (
    id character varying NOT NULL,
    at double precision NOT NULL,
    cleared_at double precision,
    body text NOT NULL
);
CREATE TABLE public.bundles (
    sha256 character varying NOT NULL,
    content bytea NOT NULL
);
CREATE TABLE public.channels (
    name character varying NOT NULL,
    told_through double precision NOT NULL
);
CREATE TABLE public.directives (
    id character varying NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.events (
    id bigint NOT NULL,
    at double precision NOT NULL,
    kind character varying NOT NULL,
    actor character varying NOT NULL,
    uuid character varying,
    message text NOT NULL,
    data json NOT NULL
);
CREATE SEQUENCE public.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.events_id_seq OWNED BY public.events.id;
CREATE TABLE public.history (
    at bigint NOT NULL,
    demand double precision,
    target double precision,
    capacity double precision,
    projected double precision,
    burn double precision,
    queued double precision
);
CREATE TABLE public.instances (
    uuid character varying NOT NULL,
    vast_id bigint,
    destroyed_at double precision,
    dud boolean NOT NULL,
    pulse json,
    body text NOT NULL
);
CREATE TABLE public.lease (
    only_row boolean DEFAULT true NOT NULL,
    term text NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    fleet_id text NOT NULL,
    secrets text NOT NULL,
    operators text NOT NULL,
    workers text NOT NULL,
    CONSTRAINT lease_only_row_check CHECK (only_row)
);
CREATE TABLE public.ledger (
    hour bigint NOT NULL,
    uuid character varying NOT NULL,
    machine_id bigint NOT NULL,
    warm_up double precision NOT NULL,
    proving double precision NOT NULL,
    idle double precision NOT NULL,
    disk double precision NOT NULL,
    traffic double precision NOT NULL,
    proofs double precision NOT NULL
);
CREATE TABLE public.logs (
    id bigint NOT NULL,
    uuid character varying NOT NULL,
    at double precision NOT NULL,
    source character varying NOT NULL,
    text text NOT NULL
);
CREATE SEQUENCE public.logs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.logs_id_seq OWNED BY public.logs.id;
CREATE TABLE public.machines (
    id character varying NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.notes (
    id character varying NOT NULL,
    body text NOT NULL
);
CREATE TABLE public.owner (
    fleet_id character varying NOT NULL
);
CREATE TABLE public.proof_days (
    day bigint NOT NULL,
    uuid character varying NOT NULL,
    miner bigint NOT NULL,
    kind character varying NOT NULL,
    market boolean NOT NULL,
    proofs integer NOT NULL,
    seconds double precision NOT NULL
);
CREATE TABLE public.proofs (
    id character varying NOT NULL,
    at double precision NOT NULL,
    uuid character varying NOT NULL,
    machine_id bigint NOT NULL,
    request_id character varying NOT NULL,
    kind character varying NOT NULL,
    market boolean NOT NULL,
    miner bigint NOT NULL,
    sector bigint NOT NULL,
    seconds double precision NOT NULL,
    outcome character varying NOT NULL,
    reason character varying NOT NULL
);
CREATE TABLE public.switches (
    id character varying NOT NULL,
    body text NOT NULL
);
ALTER TABLE ONLY public.agent_memories ALTER COLUMN id SET DEFAULT nextval('public.agent_memories_id_seq'::regclass);
ALTER TABLE ONLY public.agent_messages ALTER COLUMN id SET DEFAULT nextval('public.agent_messages_id_seq'::regclass);
ALTER TABLE ONLY public.agent_runs ALTER COLUMN id SET DEFAULT nextval('public.agent_runs_id_seq'::regclass);
ALTER TABLE ONLY public.events ALTER COLUMN id SET DEFAULT nextval('public.events_id_seq'::regclass);
ALTER TABLE ONLY public.logs ALTER COLUMN id SET DEFAULT nextval('public.logs_id_seq'::regclass);
INSERT INTO public.actions VALUES ('decision-1', 1798761540, 'pending', '{"id":"decision-1","at":1798761540.0,"actor":"agent","action":{"uuid":"00000000-0000-4000-8000-000000000001","cause":"request","reason":"the operator asked for it","keep_disk":true,"force":false,"blame":false,"kind":"retire"},"summary":"stop #70000001","outcome":"pending","detail":"","uuid":"00000000-0000-4000-8000-000000000001"}');
INSERT INTO public.actions VALUES ('decision-2', 1798761480, 'done', '{"id":"decision-2","at":1798761480.0,"actor":"planner","action":{"offer":{"id":901,"machine_id":902,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"expected_rate":38.5,"reason":"cheapest","bid":0.3,"skip_benchmark":true,"kind":"launch"},"summary":"summary 2","outcome":"done","detail":"detail 2","uuid":null}');
INSERT INTO public.actions VALUES ('decision-3', 1798761420, 'refused', '{"id":"decision-3","at":1798761420.0,"actor":"agent","action":{"uuid":"00000000-0000-4000-8000-000000000001","cause":"request","reason":"slow","keep_disk":false,"force":true,"blame":false,"kind":"retire"},"summary":"summary 3","outcome":"refused","detail":"detail 3","uuid":null}');
INSERT INTO public.actions VALUES ('decision-4', 1798761360, 'done', '{"id":"decision-4","at":1798761360.0,"actor":"upkeep","action":{"uuid":"00000000-0000-4000-8000-000000000023","cause":"fault","reason":"dead","keep_disk":false,"force":false,"blame":true,"kind":"retire"},"summary":"summary 4","outcome":"done","detail":"detail 4","uuid":null}');
INSERT INTO public.actions VALUES ('decision-5', 1798761300, 'declined', '{"id":"decision-5","at":1798761300.0,"actor":"agent","action":{"uuid":"00000000-0000-4000-8000-000000000004","reason":"demand has risen","kind":"start"},"summary":"summary 5","outcome":"declined","detail":"detail 5","uuid":null}');
INSERT INTO public.actions VALUES ('decision-6', 1798761240, 'done', '{"id":"decision-6","at":1798761240.0,"actor":"upkeep","action":{"uuid":"00000000-0000-4000-8000-000000000004","reason":"drained","kind":"end_drain"},"summary":"summary 6","outcome":"done","detail":"detail 6","uuid":null}');
INSERT INTO public.actions VALUES ('decision-7', 1798761180, 'done', '{"id":"decision-7","at":1798761180.0,"actor":"upkeep","action":{"uuid":"00000000-0000-4000-8000-000000000009","reason":"a higher bid","kind":"mark_outbid"},"summary":"summary 7","outcome":"done","detail":"detail 7","uuid":null}');
INSERT INTO public.actions VALUES ('decision-8', 1798761120, 'expired', '{"id":"decision-8","at":1798761120.0,"actor":"agent","action":{"directive":{"id":"directive-1","kind":"floor","author":"agent","reason":"a batch is due","at":1798761100.0,"expires_at":1798768800.0,"proofs_hr":25.5,"uuid":null,"machine_id":null},"reason":"capacity for the batch","kind":"direct"},"summary":"summary 8","outcome":"expired","detail":"detail 8","uuid":null}');
INSERT INTO public.actions VALUES ('decision-9', 1798761060, 'done', '{"id":"decision-9","at":1798761060.0,"actor":"operator","action":{"directive_id":"directive-5","reason":"obsolete","kind":"revoke"},"summary":"summary 9","outcome":"done","detail":"detail 9","uuid":null}');
INSERT INTO public.agent_anchor VALUES ('agent', '{"event_cursor":10,"handled_through":3,"looked_at":1798760792.0,"fleet":"1 running","failures":2,"failed_at":1798760900.0,"trouble":"HTTP 500","alerts":[[1798768600.0,{"key":"agent_slow_hosts","severity":"warning","message":"Two hosts are slow."}]]}');
INSERT INTO public.agent_memories VALUES (1, 1798760807, '{"at":1798760807.0,"text":"Batches arrive on Fridays.","author":"operator","run_id":2,"sources":["notes","logs"],"expires_at":1798848000.0}');
INSERT INTO public.agent_messages VALUES (1, 1798760800, 0, 'user', '{"at":1798760800.0,"run_id":0,"role":"user","text":"Stop the first instance.","tool":null,"arguments":null,"result":null,"status":null,"topic":null,"wakes":"now"}');
INSERT INTO public.agent_messages VALUES (2, 1798760801, 0, 'event', '{"at":1798760801.0,"run_id":0,"role":"event","text":"A note was written.","tool":null,"arguments":null,"result":null,"status":null,"topic":"note","wakes":"soon"}');
INSERT INTO public.agent_messages VALUES (3, 1798760802, 0, 'event', '{"at":1798760802.0,"run_id":0,"role":"event","text":"An instance is stopped.","tool":null,"arguments":null,"result":null,"status":null,"topic":"stopped","wakes":"timer"}');
INSERT INTO public.agent_messages VALUES (4, 1798760803, 2, 'observation', '{"at":1798760803.0,"run_id":2,"role":"observation","text":"The fleet is paused.","tool":null,"arguments":null,"result":null,"status":null,"topic":null,"wakes":"never"}');
INSERT INTO public.agent_messages VALUES (5, 1798760804, 2, 'assistant', '{"at":1798760804.0,"run_id":2,"role":"assistant","text":"It awaits approval.","tool":null,"arguments":null,"result":null,"status":null,"topic":null,"wakes":"never"}');
INSERT INTO public.agent_messages VALUES (6, 1798760805, 2, 'notice', '{"at":1798760805.0,"run_id":2,"role":"notice","text":"The reply was truncated.","tool":null,"arguments":null,"result":null,"status":null,"topic":null,"wakes":"never"}');
INSERT INTO public.agent_messages VALUES (7, 1798760807, 2, 'tool', '{"at":1798760807.0,"run_id":2,"role":"tool","text":"summary 7","tool":"remember","arguments":{"text":"Batches arrive on Fridays."},"result":"result 7","status":"ok","topic":null,"wakes":"never"}');
INSERT INTO public.agent_messages VALUES (8, 1798760808, 2, 'tool', '{"at":1798760808.0,"run_id":2,"role":"tool","text":"summary 8","tool":"remember","arguments":{"text":"Batches arrive on Fridays."},"result":"result 8","status":"refused","topic":null,"wakes":"never"}');
INSERT INTO public.agent_messages VALUES (9, 1798760809, 2, 'tool', '{"at":1798760809.0,"run_id":2,"role":"tool","text":"summary 9","tool":"remember","arguments":{"text":"Batches arrive on Fridays."},"result":"result 9","status":"invalid","topic":null,"wakes":"never"}');
INSERT INTO public.agent_runs VALUES (1, 1798760791, 3, 5510, '{"at":1798760791.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"running","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (2, 1798760792, 3, 5510, '{"at":1798760792.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"done","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (3, 1798760793, 3, 5510, '{"at":1798760793.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"cut_short","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (4, 1798760794, 3, 5510, '{"at":1798760794.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"nonsense","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (5, 1798760795, 3, 5510, '{"at":1798760795.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"unreachable","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (6, 1798760796, 3, 5510, '{"at":1798760796.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"capped","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.agent_runs VALUES (7, 1798760797, 3, 5510, '{"at":1798760797.0,"trigger":"operator","saw_through":3,"asked":"Stop the first instance.","news":"1 note","outcome":"interrupted","reply":"It awaits approval.","error":"HTTP 500","requests":14,"input_tokens":5200,"output_tokens":310,"latency_s":8.5,"tool_calls":13,"refusals":12,"invalid":11}');
INSERT INTO public.alembic_version VALUES ('0004');
INSERT INTO public.alerts VALUES ('alert-1', 1798757600, NULL, '{"id":"alert-1","key":"low_credit","severity":"critical","message":"Credit is low.","raised_at":1798757600.0,"announced_at":1798761200.0,"announcements":3,"cleared_at":null}');
INSERT INTO public.alerts VALUES ('alert-2', 1798756600, 1798757100, '{"id":"alert-2","key":"idle","severity":"warning","message":"An instance is idle.","raised_at":1798756600.0,"announced_at":1798756610.0,"announcements":1,"cleared_at":1798757100.0}');
INSERT INTO public.bundles VALUES ('8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85', '\x504b0506000000000000000000000000000000000000');
INSERT INTO public.channels VALUES ('tgram', 1798761200);
INSERT INTO public.directives VALUES ('directive-1', '{"id":"directive-1","kind":"floor","author":"agent","reason":"a batch is due","at":1798761100.0,"expires_at":1798768800.0,"proofs_hr":25.5,"uuid":null,"machine_id":null}');
INSERT INTO public.directives VALUES ('directive-2', '{"id":"directive-2","kind":"keep","author":"operator","reason":"warm","at":1798761110.0,"expires_at":null,"proofs_hr":null,"uuid":"00000000-0000-4000-8000-000000000004","machine_id":null}');
INSERT INTO public.directives VALUES ('directive-3', '{"id":"directive-3","kind":"avoid","author":"operator","reason":"slow","at":1798761120.0,"expires_at":null,"proofs_hr":null,"uuid":null,"machine_id":911}');
INSERT INTO public.directives VALUES ('directive-4', '{"id":"directive-4","kind":"prefer","author":"operator","reason":"fast","at":1798761130.0,"expires_at":null,"proofs_hr":null,"uuid":null,"machine_id":912}');
INSERT INTO public.events VALUES (1, 1798760701, 'transition', 'planner', '00000000-0000-4000-8000-000000000001', 'transition: text', '{"from":null,"to":"loading","vast_id":null,"machine_id":1}');
INSERT INTO public.events VALUES (2, 1798760702, 'transition', 'worker', '00000000-0000-4000-8000-000000000012', 'transition: text', '{"from":"running","to":"killed","vast_id":70000012,"machine_id":12}');
INSERT INTO public.events VALUES (3, 1798760703, 'destroyed', 'upkeep', '00000000-0000-4000-8000-000000000012', 'destroyed: text', '{}');
INSERT INTO public.events VALUES (4, 1798760704, 'reappeared', 'upkeep', '00000000-0000-4000-8000-000000000012', 'reappeared: text', '{}');
INSERT INTO public.events VALUES (5, 1798760705, 'doubt', 'upkeep', '00000000-0000-4000-8000-000000000011', 'doubt: text', '{}');
INSERT INTO public.events VALUES (6, 1798760706, 'alert', 'upkeep', NULL, 'alert: text', '{"key":"low_credit","severity":"critical","announcements":3}');
INSERT INTO public.events VALUES (7, 1798760707, 'alert_cleared', 'upkeep', NULL, 'alert_cleared: text', '{"key":"idle","severity":"warning","announcements":1}');
INSERT INTO public.events VALUES (8, 1798760708, 'directive', 'operator', '00000000-0000-4000-8000-000000000004', 'directive: text', '{}');
INSERT INTO public.events VALUES (9, 1798760709, 'note', 'operator', NULL, 'note: text', '{"machine_id":911}');
INSERT INTO public.events VALUES (10, 1798760710, 'settings', 'operator', NULL, 'settings: text', '{}');
INSERT INTO public.events VALUES (11, 1798760711, 'memory', 'agent', NULL, 'memory: text', '{"id":1,"run_id":2}');
INSERT INTO public.events VALUES (12, 1798760712, 'proof_rejected', 'upkeep', '00000000-0000-4000-8000-000000000001', 'proof_rejected: text', '{"request_id":"porep-1000-12","machine_id":1}');
INSERT INTO public.events VALUES (13, 1798760713, 'proof_suspect', 'upkeep', '00000000-0000-4000-8000-000000000001', 'proof_suspect: text', '{"request_id":"snap-1000-13","machine_id":1}');
INSERT INTO public.events VALUES (14, 1798760714, 'approval', 'agent', NULL, 'approval: text', '{"id":"decision-1","outcome":"pending"}');
INSERT INTO public.history VALUES (1798761540, 31.5, 32.5, 33.5, 34.5, 1.5, 7);
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000001', 70000001, NULL, false, '{"at":1798761590.0,"busy":true,"busy_since":1798755700.0,"counter":17,"proofs":57,"last_proof_at":1798761555.0,"busy_s":5010.5,"tested_s":3600.0,"tested_proofs":40.5,"progress":null,"engine":null,"told_to_drain_at":null}', '{"uuid":"00000000-0000-4000-8000-000000000001","state":"running","state_since":1798761570.0,"entered":{"running":1798755600.0,"loading":1798752601.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0},"offer":{"id":101,"machine_id":1,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000001,"runner_id":1,"bench_rate":41.5,"most_believed":115.5,"powered":true,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000002', 70000002, NULL, false, '{"at":1798761590.0,"busy":true,"busy_since":1798755700.0,"counter":17,"proofs":57,"last_proof_at":1798761555.0,"busy_s":5010.5,"tested_s":3600.0,"tested_proofs":40.5,"progress":0.75,"engine":null,"told_to_drain_at":1798761575.0}', '{"uuid":"00000000-0000-4000-8000-000000000002","state":"draining","state_since":1798761570.0,"entered":{"draining":1798761570.0,"loading":1798752602.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":102,"machine_id":2,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000002,"runner_id":2,"bench_rate":null,"most_believed":null,"powered":true,"power_pending":false,"start_refused_at":null,"cause":"surplus","leave_reason":"demand has fallen","keep_disk":true,"kill_reason":null,"destroyed_at":null,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000003', 70000003, NULL, false, '{"at":1798761590.0,"busy":true,"busy_since":1798755700.0,"counter":17,"proofs":57,"last_proof_at":1798761555.0,"busy_s":5010.5,"tested_s":3600.0,"tested_proofs":40.5,"progress":null,"engine":null,"told_to_drain_at":null}', '{"uuid":"00000000-0000-4000-8000-000000000003","state":"draining","state_since":1798761570.0,"entered":{"draining":1798761570.0,"loading":1798752603.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":103,"machine_id":3,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000003,"runner_id":3,"bench_rate":null,"most_believed":null,"powered":true,"power_pending":false,"start_refused_at":null,"cause":"replace","leave_reason":"a cheaper offer exists","keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000004', 70000004, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000004","state":"stopped","state_since":1798761570.0,"entered":{"stopped":1798761570.0,"loading":1798752604.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":104,"machine_id":4,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000004,"runner_id":4,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"idle","leave_reason":null,"keep_disk":true,"kill_reason":null,"destroyed_at":null,"sighting":{"status":"exited","intended_status":"stopped","status_text":"","down_since":null,"down_readings":0,"ssh":null,"gpu_util":null,"gpu_temp":null}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000005', 70000005, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000005","state":"loading","state_since":1798761570.0,"entered":{"loading":1798752605.0},"offer":{"id":105,"machine_id":5,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"upkeep","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":true,"sent_at":1798752700.0,"vast_id":70000005,"runner_id":null,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":{"status":null,"intended_status":null,"status_text":"","down_since":null,"down_readings":0,"ssh":null,"gpu_util":null,"gpu_temp":null}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000006', 70000006, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000006","state":"registered","state_since":1798761570.0,"entered":{"registered":1798761570.0,"loading":1798752606.0},"offer":{"id":106,"machine_id":6,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"agent","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":true,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000006,"runner_id":null,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000007', 70000007, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000007","state":"params_done","state_since":1798761570.0,"entered":{"params_done":1798761570.0,"loading":1798752607.0},"offer":{"id":107,"machine_id":7,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"operator","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000007,"runner_id":null,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":{"status":"running","intended_status":null,"status_text":"","down_since":null,"down_readings":0,"ssh":null,"gpu_util":null,"gpu_temp":null}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000008', 70000008, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000008","state":"bench_done","state_since":1798761570.0,"entered":{"bench_done":1798761570.0,"loading":1798752608.0},"offer":{"id":108,"machine_id":8,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000008,"runner_id":null,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":{"status":"gone","intended_status":null,"status_text":"","down_since":1798761585.0,"down_readings":1,"ssh":null,"gpu_util":null,"gpu_temp":null}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000009', 70000009, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000009","state":"outbid","state_since":1798761570.0,"entered":{"outbid":1798761570.0,"loading":1798752609.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":109,"machine_id":9,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":true,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000009,"runner_id":9,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":{"status":"exited","intended_status":"stopped","status_text":"success, running example/job:1","down_since":1798761510.0,"down_readings":3,"ssh":"ssh -p 2222 root@192.0.2.1","gpu_util":97.5,"gpu_temp":71.0}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000010', 70000010, NULL, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000010","state":"starting","state_since":1798761570.0,"entered":{"starting":1798761570.0,"loading":1798752610.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":110,"machine_id":10,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000010,"runner_id":10,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":true,"start_refused_at":1798761588.0,"cause":null,"leave_reason":null,"keep_disk":false,"kill_reason":null,"destroyed_at":null,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000011', NULL, 1798761572, true, 'null', '{"uuid":"00000000-0000-4000-8000-000000000011","state":"killed","state_since":1798761570.0,"entered":{"killed":1798761570.0,"loading":1798752611.0},"offer":{"id":111,"machine_id":11,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":null,"runner_id":null,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"fault","leave_reason":null,"keep_disk":false,"kill_reason":"the create left no instance","destroyed_at":1798761572.0,"sighting":{"status":"unconfirmed","intended_status":null,"status_text":"","down_since":null,"down_readings":3,"ssh":null,"gpu_util":null,"gpu_temp":null}}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000012', 70000012, 1798761573, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000012","state":"killed","state_since":1798761570.0,"entered":{"killed":1798761570.0,"loading":1798752612.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":112,"machine_id":12,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000012,"runner_id":12,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"request","leave_reason":null,"keep_disk":false,"kill_reason":"retired","destroyed_at":1798761573.0,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000013', 70000013, 1798761573, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000013","state":"killed","state_since":1798761570.0,"entered":{"killed":1798761570.0,"loading":1798752613.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":113,"machine_id":13,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000013,"runner_id":13,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"expiry","leave_reason":null,"keep_disk":false,"kill_reason":"retired","destroyed_at":1798761573.0,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000014', 70000014, 1798761573, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000014","state":"killed","state_since":1798761570.0,"entered":{"killed":1798761570.0,"loading":1798752614.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":114,"machine_id":14,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000014,"runner_id":14,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"budget","leave_reason":null,"keep_disk":false,"kill_reason":"retired","destroyed_at":1798761573.0,"sighting":null}');
INSERT INTO public.instances VALUES ('00000000-0000-4000-8000-000000000015', 70000015, 1798761573, false, 'null', '{"uuid":"00000000-0000-4000-8000-000000000015","state":"killed","state_since":1798761570.0,"entered":{"killed":1798761570.0,"loading":1798752615.0,"registered":1798752800.0,"params_done":1798753600.0,"bench_done":1798754600.0,"running":1798755600.0},"offer":{"id":115,"machine_id":15,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"gpu_dph":0.39,"disk_gb":260.0,"release":{"image":"example/job:1","worker_sha256":"8739c76e681f900923b900c9df0ef75cf421d39cabb54650c4b9ad19b6a76d85"},"launched_by":"planner","expected_rate":38.5,"meter":{"until":1798761580.0,"dollars":1.25,"busy_s":5000.5,"proofs":55,"downloaded_gb":153.0},"is_bid":false,"skip_benchmark":false,"unclaimed":false,"sent_at":1798752700.0,"vast_id":70000015,"runner_id":15,"bench_rate":null,"most_believed":null,"powered":false,"power_pending":false,"start_refused_at":null,"cause":"shutdown","leave_reason":null,"keep_disk":false,"kill_reason":"retired","destroyed_at":1798761573.0,"sighting":null}');
INSERT INTO public.lease VALUES (true, 'vastfleet de4fc8099507b0ef', '2025-12-03 21:28:18.096047+00', '0123456789ab', '5ec2e7', '192.0.2.10:1236', '192.0.2.10:1235');
INSERT INTO public.ledger VALUES (499655, '00000000-0000-4000-8000-000000000001', 1, 0.5, 0.25, 0.125, 0.0625, 0.03125, 40);
INSERT INTO public.ledger VALUES (499655, '00000000-0000-4000-8000-000000000011', 11, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0);
INSERT INTO public.ledger VALUES (499655, 'dud:00000000-0000-4000-8000-000000000023', 23, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0);
INSERT INTO public.logs VALUES (1, '00000000-0000-4000-8000-000000000001', 1798761555, 'run', 'proof 57 done ✓
');
INSERT INTO public.machines VALUES ('902', '{"machine_id":902,"gpu_name":"RTX 4090","measurements":[{"at":1798754600.0,"rate":41.5,"source":"benchmark","offer":{"id":901,"machine_id":902,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"uuid":"00000000-0000-4000-8000-000000000021"},{"at":1798758600.0,"rate":39.5,"source":"delivered","offer":{"id":901,"machine_id":902,"gpu_name":"RTX 4090","num_gpus":2,"gpu_ram_mb":24564.0,"ram_mb":257000.0,"cores":32.0,"disk_gb":1000.0,"dlperf":98.5,"down_mbps":950.0,"reliability":0.99,"gpu_dph":0.41,"storage_cost":0.2,"down_cost":0.003,"up_cost":0.004,"min_bid":0.25,"host_id":903,"verified":true,"cuda":13.0,"location":"Québec, CA","ends_at":1807761600.0},"uuid":"00000000-0000-4000-8000-000000000022"}],"failures":[{"at":1798759600.0,"reason":"its worker did not register","uuid":"00000000-0000-4000-8000-000000000023"}],"worked_at":1798755600.0}');
INSERT INTO public.notes VALUES ('note-1', '{"id":"note-1","machine_id":911,"note":"slow","author":"operator","at":1798761120.0,"stance":"avoid"}');
INSERT INTO public.notes VALUES ('note-2', '{"id":"note-2","machine_id":912,"note":"fast","author":"operator","at":1798761130.0,"stance":"prefer"}');
INSERT INTO public.notes VALUES ('note-3', '{"id":"note-3","machine_id":913,"note":"runs at 71 °C","author":"agent","at":1798761140.0,"stance":"neutral"}');
INSERT INTO public.owner VALUES ('0123456789ab');
INSERT INTO public.proof_days VALUES (1798675200, '00000000-0000-4000-8000-000000000001', 1000, 'porep', true, 2, 181);
INSERT INTO public.proof_days VALUES (1798675200, '00000000-0000-4000-8000-000000000001', 1000, 'snap', false, 1, 90.5);
INSERT INTO public.proofs VALUES ('lease-1', 1798761500, '00000000-0000-4000-8000-000000000001', 1, 'porep-1000-11', 'porep', true, 1000, 11, 90.5, 'delivered', 'reason 1');
INSERT INTO public.proofs VALUES ('lease-2', 1798761400, '00000000-0000-4000-8000-000000000001', 1, 'porep-1000-12', 'porep', true, 1000, 12, 90.5, 'rejected', 'reason 2');
INSERT INTO public.proofs VALUES ('lease-3', 1798761300, '00000000-0000-4000-8000-000000000001', 1, 'snap-1000-13', 'snap', false, 1000, 13, 90.5, 'suspect', 'reason 3');
INSERT INTO public.proofs VALUES ('lease-4', 1798761200, '00000000-0000-4000-8000-000000000001', 1, 'snap-1000-14', 'snap', false, 1000, 14, 90.5, 'failed', 'reason 4');
INSERT INTO public.switches VALUES ('fleet', '{"paused":true,"shutting_down":false,"overrides":{"pilot":"planner","target_proofs_hr":200.0,"max_wait":"10800s","max_spend_per_hour":50.0,"max_spend_per_day":900.0,"max_spend_per_month":20000.0,"max_instances":30,"max_cost_per_proof":0.07},"last_runner_id":15}');
SELECT pg_catalog.setval('public.agent_memories_id_seq', 1, true);
SELECT pg_catalog.setval('public.agent_messages_id_seq', 9, true);
SELECT pg_catalog.setval('public.agent_runs_id_seq', 7, true);
SELECT pg_catalog.setval('public.events_id_seq', 14, true);
SELECT pg_catalog.setval('public.logs_id_seq', 1, true);
ALTER TABLE ONLY public.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.agent_anchor
    ADD CONSTRAINT agent_anchor_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.agent_memories
    ADD CONSTRAINT agent_memories_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.agent_messages
    ADD CONSTRAINT agent_messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.agent_runs
    ADD CONSTRAINT agent_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.bundles
    ADD CONSTRAINT bundles_pkey PRIMARY KEY (sha256);
ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.directives
    ADD CONSTRAINT directives_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (at);
ALTER TABLE ONLY public.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (uuid);
ALTER TABLE ONLY public.lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY public.ledger
    ADD CONSTRAINT ledger_pkey PRIMARY KEY (hour, uuid);
ALTER TABLE ONLY public.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.machines
    ADD CONSTRAINT machines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.owner
    ADD CONSTRAINT owner_pkey PRIMARY KEY (fleet_id);
ALTER TABLE ONLY public.proof_days
    ADD CONSTRAINT proof_days_pkey PRIMARY KEY (day, uuid, miner, kind, market);
ALTER TABLE ONLY public.proofs
    ADD CONSTRAINT proofs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.switches
    ADD CONSTRAINT switches_pkey PRIMARY KEY (id);
CREATE INDEX ix_actions_at ON public.actions USING btree (at);
CREATE INDEX ix_agent_memories_at ON public.agent_memories USING btree (at);
CREATE INDEX ix_agent_messages_at ON public.agent_messages USING btree (at);
CREATE INDEX ix_agent_messages_run_id ON public.agent_messages USING btree (run_id);
CREATE INDEX ix_agent_runs_at ON public.agent_runs USING btree (at);
CREATE INDEX ix_agent_runs_saw_through ON public.agent_runs USING btree (saw_through);
CREATE INDEX ix_alerts_at ON public.alerts USING btree (at);
CREATE INDEX ix_events_at ON public.events USING btree (at);
CREATE INDEX ix_events_uuid ON public.events USING btree (uuid);
CREATE INDEX ix_instances_destroyed_at ON public.instances USING btree (destroyed_at);
CREATE INDEX ix_instances_vast_id ON public.instances USING btree (vast_id);
CREATE INDEX ix_ledger_uuid ON public.ledger USING btree (uuid);
CREATE INDEX ix_logs_uuid ON public.logs USING btree (uuid);
CREATE INDEX ix_proof_days_uuid ON public.proof_days USING btree (uuid);
CREATE INDEX ix_proofs_at ON public.proofs USING btree (at);
CREATE INDEX ix_proofs_machine_id_at ON public.proofs USING btree (machine_id, at);
CREATE INDEX ix_proofs_request_id ON public.proofs USING btree (request_id);
CREATE INDEX ix_proofs_uuid ON public.proofs USING btree (uuid);
