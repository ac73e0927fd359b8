"""Moved."""

from equipoise.service.operations.unblinding import Unblinding as Unblinding
