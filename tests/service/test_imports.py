import subprocess
import sys


def test_opening_a_home_loads_no_file_reader_mail_client_connector_or_report():
    code = "import sys, equipoise.service.home; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    own = ("intake.table", "service.settings", "service.connectors", "service.accounts", "analysis", "reports")
    unused = {"alembic", "dateutil", "httpx", "openpyxl", "smtplib", *(f"equipoise.{name}" for name in own)}
    assert "equipoise.service.trial" in loaded
    assert not unused.intersection(loaded)
