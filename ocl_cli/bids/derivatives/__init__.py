"""Name and write every output of an analysis."""

from ocl_cli.bids.derivatives.folder import Derivatives
from ocl_cli.bids.derivatives.ownership import is_unchanged
from ocl_cli.bids.derivatives.records import (
    check_settings,
    differences,
    read_entry,
    read_record,
    sidecar_of,
    spelt,
)
from ocl_cli.bids.derivatives.tables import read_table, write_table

__all__ = [
    "Derivatives",
    "check_settings",
    "differences",
    "is_unchanged",
    "read_entry",
    "read_record",
    "read_table",
    "sidecar_of",
    "spelt",
    "write_table",
]
