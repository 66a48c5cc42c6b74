"""The private copy-on-write layer for the files of a run."""

from sim.filesystem.inputs import Input, Inputs, find_changed_input
from sim.filesystem.layer import FILE_PATCHES, FileLayer, get_current_layer
from sim.filesystem.ownership import flush_open_files, release_files
from sim.filesystem.sqlite_connections import leave_databases

__all__ = [
    "FILE_PATCHES",
    "FileLayer",
    "Input",
    "Inputs",
    "find_changed_input",
    "flush_open_files",
    "get_current_layer",
    "leave_databases",
    "release_files",
]
