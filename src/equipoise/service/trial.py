"""The public face of a trial."""

from equipoise.service.operations.analysing import Analysing
from equipoise.service.operations.exporting import Exporting
from equipoise.service.operations.importing import Importing
from equipoise.service.operations.oversight import Oversight
from equipoise.service.operations.pharmacy import Pharmacy
from equipoise.service.operations.site_work import SiteWork


class Trial(SiteWork, Pharmacy, Importing, Oversight, Exporting, Analysing):
    """Everything that can be done to one trial, as one caller. Each method checks that caller's roles."""
