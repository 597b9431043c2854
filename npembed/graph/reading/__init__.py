"""Read a `Graph` from files, directories and dataframes, and write one to files.

`read` runs the pipeline. `sources` opens each split as a `TableReader`, and `preprocessing` gives each value a field.
`columns` infers the layout from the first block, using `header`, `roles`, `other_columns`, `names`, `values` and
`checks`. `rows` validates every block, `vocabulary` maps labels to ids, and `edges` adds weights and inverse edges.
`time_columns` finds the time, `time_parser` reads it with `times`, and `split_times` puts all splits on one scale.
`auxiliary_files`, `node_tables` and `candidate_lists` read the tables that accompany a graph.

May import: core, graph.facts, graph.family, graph.graph, graph.labels, graph.triples, io,
preprocessing.parsing.dates.
"""
