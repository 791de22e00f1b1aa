"""Working state that must survive a restart, the operator's own hosts, and indexes for large fleets."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    is_suspect = sa.text("outcome IN ('rejected', 'suspect')")
    op.create_index("ix_alerts_cleared_at", "alerts", ["cleared_at"])
    op.drop_index("ix_proofs_uuid", "proofs")
    op.create_index("ix_proofs_uuid_at", "proofs", ["uuid", "at"])
    op.create_index("ix_proofs_sector", "proofs", ["sector"])
    op.create_index("ix_proofs_suspect", "proofs", ["at"], sqlite_where=is_suspect, postgresql_where=is_suspect)
    op.create_table(
        "owned_hosts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "checkpoints",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
