"""Alerts stay after they are sent, /readyz gets a table to try a write in, and a failover can be noticed."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # Null while the alert is in the queue. Afterwards "sent", "failed" or "no recipient".
    op.add_column("alerts", sa.Column("delivery", sa.Text))
    op.create_index("ix_alerts_delivery", "alerts", ["delivery"])
    op.create_table("write_probe", sa.Column("filler", sa.Text, nullable=False))
    op.create_table(  # The PostgreSQL timeline on which each stream was last written.
        "timelines",
        sa.Column("stream", sa.Text, primary_key=True),
        sa.Column("timeline", sa.Integer, nullable=False),
    )
