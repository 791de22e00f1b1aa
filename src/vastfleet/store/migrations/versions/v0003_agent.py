"""The agent's transcript, runs, memories and anchor."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    searched: dict[str, list[sa.schema.SchemaItem]] = {
        "agent_messages": [
            sa.Column("run_id", sa.BigInteger, nullable=False, index=True),
            sa.Column("role", sa.String, nullable=False),
        ],
        "agent_runs": [
            sa.Column("saw_through", sa.BigInteger, nullable=False, index=True),
            sa.Column("tokens", sa.BigInteger, nullable=False),
        ],
        "agent_memories": [],
    }
    for name, columns in searched.items():
        op.create_table(
            name,
            sa.Column("id", SERIAL, primary_key=True),
            sa.Column("at", sa.Double, nullable=False, index=True),
            *columns,
            sa.Column("body", sa.Text, nullable=False),
            sqlite_autoincrement=True,
        )
    op.create_table(
        "agent_anchor",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
