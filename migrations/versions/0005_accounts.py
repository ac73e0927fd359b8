"""Second factors, and what a console session has done about its account's."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "second_factors",
        sa.Column("account", sa.Text, primary_key=True),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("last_step", sa.BigInteger, nullable=False),
        sa.Column("recovery_codes", sa.Text, nullable=False),
    )
    op.add_column("sessions", sa.Column("verified", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("sessions", sa.Column("enrolment", sa.Text))
