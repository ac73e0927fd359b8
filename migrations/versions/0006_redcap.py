"""The REDCap connector's working state."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "redcap_connections",
        sa.Column("trial", sa.Text, primary_key=True),
        sa.Column("trigger_key", sa.Text, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("renewed_at", sa.Double),
        sa.Column("progress", sa.Text, nullable=False),
    )
    op.create_table(
        "redcap_records",
        sa.Column("trial", sa.Text, primary_key=True),
        sa.Column("record", sa.Text, primary_key=True),
        sa.Column("seen", sa.Text, nullable=False),
        sa.Column("problems", sa.Text),
    )
    op.create_table(
        "redcap_triggers",
        sa.Column("trial", sa.Text, primary_key=True),
        sa.Column("record", sa.Text, primary_key=True),
    )
