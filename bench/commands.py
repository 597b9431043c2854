"""End-to-end commands from a cold start, including imports, reading, compilation and saving."""

import statistics
import tempfile
from pathlib import Path

from bench.support.common import format_table, make_parser, publish_section
from bench.support.measure import measure_cold_start
from bench.support.workloads import generate_skewed_triples, write_triples_tsv


def write_generated_graph(directory, entity_count):
    directory.mkdir()
    triples = generate_skewed_triples(entity_count, 10 * entity_count + 200)
    for name, rows in (("test", triples[:200]), ("train", triples[200:])):
        write_triples_tsv(directory / f"{name}.tsv", rows)
    return directory


def measure_startup():
    commands = {
        "import numpy": ["-c", "import numpy"],
        "import npembed": ["-c", "import npembed"],
        "npembed --help": ["-m", "npembed", "--help"],
    }
    milliseconds = {
        name: 1000 * statistics.median(measure_cold_start(*arguments)[0] for _ in range(7))
        for name, arguments in commands.items()
    }
    return "Start-up: " + ", ".join(f"`{name}` {duration:.0f} ms" for name, duration in milliseconds.items()) + "."


def measure_graph_commands(name, data, options, model_path):
    from npembed.loading import load

    def measure_command(*arguments):
        return "{:.1f} s, {:,.0f} MB".format(*measure_cold_start("-m", "npembed", *arguments))

    training_flags = ["--quiet", "--no-evaluate", "--no-facts", *options.split()]
    fields = [measure_command("train", data, "-o", model_path, *training_flags)]
    fields.append(measure_command("evaluate", model_path, data))
    loaded_model = load(model_path)
    query_flags = ["--head", loaded_model.entities[0], "--relation", loaded_model.relations[0], "--include-known"]
    return [name, f"`{options}`", *fields, measure_command("predict", model_path, *query_flags)]


def main():
    options = make_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        generated_directory = write_generated_graph(
            Path(temporary_directory, "generated"), 2000 if options.quick else 10**6
        )
        jobs = [
            ("umls", options.data / "kg/umls", "--model transh"),
            ("fb15k-237", options.data / "kg/fb15k-237", "--model distmult"),
            ("generated", generated_directory, "--model distmult --epochs 1"),
        ]
        model_path = Path(temporary_directory, "model")
        rows = [measure_graph_commands(*job, model_path) for job in (jobs[-1:] if options.quick else jobs)]
    body = (
        "Each command runs once in a new process with an empty compilation cache. "
        "The generated graph has a million entities, ten million triples and 200 test triples.\n\n"
        + format_table(["Graph", "Options", "`train`", "`evaluate`", "`predict`"], rows)
    )
    publish_section(options, "Commands from a cold start", f"{body}\n\n{measure_startup()}")


if __name__ == "__main__":
    main()
