"""Writing files and folders so that a crash leaves the old state and nobody's work is overwritten."""

from sayhear.base.files.folders import new_folder, require_free
from sayhear.base.files.marks import BLANK_MARK
from sayhear.base.files.outputs import output_file, require_replaceable
from sayhear.base.files.scratch import clear_leftovers, is_scratch, replacing, write_bytes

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
