"""Read and write CSV and TSV.

May import: core, io.atomic, io.table_reader, io.text.
"""
