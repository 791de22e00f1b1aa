"""Who made each proof."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "proofs",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("at", sa.Double, nullable=False, index=True),
        sa.Column("uuid", sa.String, nullable=False, index=True),
        sa.Column("machine_id", sa.BigInteger, nullable=False),
        sa.Column("request_id", sa.String, nullable=False, index=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("market", sa.Boolean, nullable=False),
        sa.Column("miner", sa.BigInteger, nullable=False),
        sa.Column("sector", sa.BigInteger, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("outcome", sa.String, nullable=False),
        sa.Column("reason", sa.String, nullable=False),
    )
    op.create_index("ix_proofs_machine_id_at", "proofs", ["machine_id", "at"])
    op.create_table(
        "proof_days",
        sa.Column("day", sa.BigInteger, primary_key=True),
        sa.Column("uuid", sa.String, primary_key=True, index=True),
        sa.Column("miner", sa.BigInteger, primary_key=True),
        sa.Column("kind", sa.String, primary_key=True),
        sa.Column("market", sa.Boolean, primary_key=True),
        sa.Column("proofs", sa.Integer, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
    )
