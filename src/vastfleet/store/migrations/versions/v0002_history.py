"""The series behind the charts, and how far each alert channel has been told."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    series = ("demand", "target", "capacity", "projected", "burn", "queued")
    op.create_table(
        "history",
        sa.Column("at", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Double) for name in series),
    )
    op.create_table(
        "channels",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("told_through", sa.Double, nullable=False),
    )
