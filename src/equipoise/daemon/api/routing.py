"""Kept only until the console has moved to daemon.admission and daemon.downloads."""

from equipoise.daemon.admission import NOBODY as NOBODY
from equipoise.daemon.admission import Audience as Audience
