"""Read and write vectors in other tools' formats.

May import: core, io.atomic, io.delimited, io.formats, io.table_reader, io.tables, io.text.
"""
