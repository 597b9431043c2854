"""The same workloads on npembed and on each baseline. Throughput is in triples or queries per second."""
