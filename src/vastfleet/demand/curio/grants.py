"""The columns that a login may lack. A reading omits whatever depends on them."""

import psycopg

_OPTIONAL_COLUMNS = {
    "sectors_sdr_pipeline": ["reg_seal_proof"],
    "sectors_snap_pipeline": ["upgrade_proof"],
    "harmony_machines": ["host_and_port"],
    "harmony_machine_details": ["machine_id", "layers", "tasks"],
    "harmony_task_history": ["completed_by_host_and_port"],
    "proofshare_meta": ["wallet"],
}

_DENIED_TABLES_SQL = """
SELECT DISTINCT table_name, quote_ident(current_user)
FROM unnest(%s::text[], %s::text[]) AS optional (table_name, column_name)
WHERE NOT has_column_privilege('curio.' || table_name, column_name, 'SELECT')
"""


async def fetch_missing_grants(connection: psycopg.AsyncConnection) -> dict[str, str]:
    """Return a GRANT statement for each table whose optional columns the login cannot all read."""
    tables = [table for table, columns in _OPTIONAL_COLUMNS.items() for _ in columns]
    columns = [column for columns in _OPTIONAL_COLUMNS.values() for column in columns]
    rows = await (await connection.execute(_DENIED_TABLES_SQL, [tables, columns])).fetchall()
    return {
        table: f"GRANT SELECT ({', '.join(_OPTIONAL_COLUMNS[table])}) ON curio.{table} TO {role};"
        for table, role in sorted(rows)
    }
