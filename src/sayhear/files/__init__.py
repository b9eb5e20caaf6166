"""Writing files and folders so that a crash leaves the old state and nobody's work is overwritten."""

from sayhear.files.folders import new_folder, require_free
from sayhear.files.marks import BLANK_MARK
from sayhear.files.outputs import output_file, require_replaceable
from sayhear.files.scratch import clear_leftovers, is_scratch, replacing, write_bytes

__all__ = [
    "BLANK_MARK",
    "clear_leftovers",
    "is_scratch",
    "new_folder",
    "output_file",
    "replacing",
    "require_free",
    "require_replaceable",
    "write_bytes",
]
