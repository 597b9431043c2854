"""Sources other than delimited text: dataframes, workbooks, RDF, directories and named data sets.

May import: core, io.atomic, io.cache, io.delimited, io.formats, io.table_reader, io.text.
"""
