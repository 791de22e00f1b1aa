"""A fake of Curio 1.28's database: the tables that determine demand, and helpers that fill them."""

import itertools
import time

import psycopg

from vastfleet.config.settings.parse import parse_settings
from vastfleet.demand.curio import CurioSource

MINER = 1000
POREP_32_GIB, POREP_64_GIB, SNAP_32_GIB, SNAP_64_GIB = 8, 9, 3, 4
FLAG = "bool NOT NULL DEFAULT false"
NOW = "timestamptz NOT NULL DEFAULT now()"
SECTOR = f"sp_id bigint NOT NULL DEFAULT {MINER}, sector_number bigint NOT NULL"
PIECE = f"""{SECTOR}, piece_index bigserial, data_headers jsonb, direct_start_epoch bigint,
    PRIMARY KEY (sp_id, sector_number, piece_index)"""

SCHEMA = f"""
CREATE SCHEMA curio;
SET search_path = curio;
CREATE TABLE harmony_machines (
    id serial PRIMARY KEY, host_and_port varchar(300) NOT NULL, last_contact {NOW}, unschedulable bool DEFAULT false);
CREATE TABLE harmony_machine_details (
    id serial PRIMARY KEY, tasks text, layers text, machine_name text,
    machine_id int UNIQUE REFERENCES harmony_machines ON DELETE CASCADE);
CREATE TABLE harmony_task (
    id serial PRIMARY KEY, name varchar(16) NOT NULL, posted_time {NOW}, update_time {NOW},
    owner_id int REFERENCES harmony_machines ON DELETE SET NULL, retries bigint NOT NULL DEFAULT 0);
CREATE TABLE harmony_task_history (
    id serial PRIMARY KEY, task_id int NOT NULL DEFAULT 0, name varchar(16) NOT NULL, work_end {NOW},
    result bool NOT NULL, err varchar, completed_by_host_and_port varchar(300) NOT NULL DEFAULT 'relay:12300');
CREATE INDEX history_by_worker
    ON harmony_task_history (work_end DESC, completed_by_host_and_port, name, result);
CREATE INDEX history_by_name ON harmony_task_history (work_end DESC, name, task_id, result);
CREATE INDEX history_by_task ON harmony_task_history (task_id, result);
CREATE TABLE sectors_sdr_pipeline (
    {SECTOR}, after_precommit_msg_success {FLAG}, seed_epoch bigint, task_id_porep bigint,
    reg_seal_proof int NOT NULL DEFAULT {POREP_32_GIB}, after_porep {FLAG}, failed {FLAG},
    PRIMARY KEY (sp_id, sector_number));
CREATE TABLE sectors_snap_pipeline (
    {SECTOR}, start_time timestamp NOT NULL DEFAULT timezone('UTC', now()),
    upgrade_proof int NOT NULL DEFAULT {SNAP_32_GIB},
    task_id_encode bigint, after_encode {FLAG}, task_id_prove bigint, after_prove {FLAG},
    task_id_submit bigint, prove_msg_cid text, after_prove_msg_success {FLAG}, failed {FLAG},
    PRIMARY KEY (sp_id, sector_number));
CREATE TABLE sectors_sdr_initial_pieces (f05_deal_start_epoch bigint, {PIECE});
CREATE TABLE sectors_snap_initial_pieces ({PIECE});
CREATE TABLE message_waits (signed_message_cid text PRIMARY KEY, executed_rcpt_exitcode bigint);
CREATE TABLE proofshare_meta (singleton bool PRIMARY KEY DEFAULT true, enabled {FLAG}, wallet text,
    pprice text NOT NULL DEFAULT '0');
INSERT INTO proofshare_meta DEFAULT VALUES;
CREATE TABLE proofshare_queue (
    service_id bigserial, obtained_at {NOW}, compute_task_id bigint, compute_done {FLAG}, was_pow {FLAG},
    PRIMARY KEY (service_id, obtained_at));
CREATE TABLE proofshare_provider_payments (
    provider_id bigint, payment_nonce bigint, payment_cumulative_amount text NOT NULL, payment_signature bytea,
    created_at {NOW}, PRIMARY KEY (provider_id, payment_nonce));
CREATE TABLE proofshare_client_requests (sp_id bigint, sector_num bigint, request_type text, done {FLAG});
"""

RELEASED_GRANT = {
    "harmony_task": "id, owner_id, posted_time",
    "harmony_machines": "id, last_contact",
    "harmony_task_history": "id, task_id, name, work_end, result, err",
    "sectors_sdr_pipeline": """sp_id, sector_number, after_precommit_msg_success, seed_epoch, task_id_porep,
        after_porep, failed""",
    "sectors_snap_pipeline": """sp_id, sector_number, start_time, task_id_encode, after_encode, task_id_prove,
        after_prove, task_id_submit, prove_msg_cid, after_prove_msg_success, failed""",
    "sectors_sdr_initial_pieces": "sp_id, sector_number, f05_deal_start_epoch, direct_start_epoch",
    "sectors_snap_initial_pieces": "sp_id, sector_number, direct_start_epoch",
    "message_waits": "signed_message_cid, executed_rcpt_exitcode",
    "proofshare_meta": "enabled",
    "proofshare_queue": "obtained_at, compute_task_id, compute_done",
    "proofshare_client_requests": "sp_id, sector_num, request_type, done",
}


def get_epoch(offset_s):
    """Return the mainnet epoch `offset_s` seconds from now."""
    return int((time.time() + offset_s - 1598306400) // 30)


def to_timestamp(epoch):
    return 1598306400 + 30 * epoch


def create_source(url, mode="relay", command="", now=time.time, timeout_s=20, **demand):
    commands = {"benchmark": "benchmark", "run": "prove"} if mode == "custom" else {}
    sections = {
        "limits": {"max_spend_per_hour": 5},
        "demand": {"source": "curio", "url": url, **demand},
        "workload": {"mode": mode, "image": "example/prover:1", **commands},
        "relay": {"command": command},
    }
    return CurioSource(parse_settings(sections), now, timeout_s)


class FakeCurioDatabase:
    def __init__(self, url):
        self.url = url
        self._connection = psycopg.connect(url, autocommit=True)
        self._numbers = itertools.count(1)
        self.execute_sql(SCHEMA)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def create_source(self, **options):
        return create_source(self.url, **options)

    def execute_sql(self, query, *values):
        return self._connection.execute(query, values or None)

    def insert_row(self, table, **row):
        """Return the new row's first column."""
        placeholders = ", ".join(["%s"] * len(row))
        query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({placeholders}) RETURNING *"
        return self.execute_sql(query, *row.values()).fetchone()[0]

    def get_past_time(self, seconds):
        return self.execute_sql("SELECT now() - make_interval(secs => %s)", seconds).fetchone()[0]

    def add_machine(self, heartbeat_age=0, address="relay:12300", layers="base,vast-relay", tasks="PoRep,UpdateProve"):
        """The defaults describe the relay's node."""
        last_contact = self.get_past_time(heartbeat_age)
        machine_id = self.insert_row("harmony_machines", host_and_port=address, last_contact=last_contact)
        self.insert_row("harmony_machine_details", machine_id=machine_id, layers=layers, tasks=tasks)
        return machine_id

    def enable_market(self, wallet="f1payee"):
        self.execute_sql("UPDATE proofshare_meta SET enabled = true, wallet = %s", wallet)

    def create_released_login(self, role):
        """Create `role` with the grant that release 0.1.0 documents, and return its URL."""
        self.execute_sql(f"""CREATE ROLE "{role}" LOGIN PASSWORD 'pw'; GRANT USAGE ON SCHEMA curio TO "{role}";""")
        for table, columns in RELEASED_GRANT.items():
            self.execute_sql(f'GRANT SELECT ({columns}) ON {table} TO "{role}"')
        return f"postgresql://{role}:pw@{self.url.rpartition('@')[2]}"

    def add_task(self, name, owner=None):
        return self.insert_row("harmony_task", name=name, owner_id=owner)

    def add_porep(self, seed_in=-600, **columns):
        """Return the sector number, as does `add_snap`."""
        sealed = {"after_precommit_msg_success": True, "seed_epoch": get_epoch(seed_in)}
        return self._add_sector("sectors_sdr_pipeline", sealed | columns)

    def add_snap(self, **columns):
        return self._add_sector("sectors_snap_pipeline", {"after_encode": True} | columns)

    def add_history(self, name="PoRep", age=0, result=True, **columns):
        self.insert_row("harmony_task_history", name=name, work_end=self.get_past_time(age), result=result, **columns)

    def add_bulk_history(self, row_count):
        """Insert one attempt per 10 s, the newest 5 s old. Every fourth is a PoRep."""
        indexes = self.execute_sql("SELECT indexname, indexdef FROM pg_indexes WHERE indexname LIKE 'history_by_%'")
        names, definitions = zip(*indexes.fetchall(), strict=True)
        self.execute_sql(f"DROP INDEX {', '.join(names)}")  # building them after the insert is much faster
        self.execute_sql("ALTER TABLE harmony_task_history SET UNLOGGED")
        self.execute_sql(
            """INSERT INTO harmony_task_history (task_id, name, work_end, result)
            SELECT n, CASE mod(n, 4) WHEN 0 THEN 'PoRep' ELSE 'SDR' END,
                   now() - (10 * n - 5) * interval '1 s', true
            FROM generate_series(%s::int, 1, -1) n""",
            row_count,
        )
        self.execute_sql(";".join([*definitions, "ANALYZE"]))

    def add_bulk_sectors(self, count):
        """Insert PoReps with seeds in the last week, each with a deal in the next week."""
        self.execute_sql(
            """INSERT INTO sectors_sdr_pipeline (sector_number, after_precommit_msg_success, seed_epoch)
            SELECT n, true, %s - mod(n, 20000) FROM generate_series(1, %s::int) n""",
            get_epoch(-600),
            count,
        )
        self.execute_sql(
            """INSERT INTO sectors_sdr_initial_pieces (sector_number, direct_start_epoch)
            SELECT sector_number, %s + mod(sector_number * 7919, 19997) FROM sectors_sdr_pipeline""",
            get_epoch(7200),
        )
        self.execute_sql("ANALYZE")

    def _add_sector(self, table, columns):
        number = next(self._numbers)
        self.insert_row(table, sector_number=number, **columns)
        return number
