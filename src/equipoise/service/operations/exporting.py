"""Moved."""

from equipoise.service.operations.browsing import EVENT_TYPES as EVENT_TYPES
from equipoise.service.operations.browsing import SEARCH_WINDOW as SEARCH_WINDOW
from equipoise.service.operations.browsing import EventPage as EventPage
