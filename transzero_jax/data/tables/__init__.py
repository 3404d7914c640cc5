"""Tables of classes and their attributes.

A file becomes rows of text (`sheets`), then a grid with a row for each class (`grid`, `shapes`), then typed columns
(`kinds`, `columns`), then a `Schema`, which turns their values into the attributes that models read.
"""

from transzero_jax.data.tables.names import find_class, name_key
from transzero_jax.data.tables.reading import TableFile, read_table
from transzero_jax.data.tables.table import ClassTable, Space

__all__ = ["ClassTable", "Space", "TableFile", "find_class", "name_key", "read_table"]
