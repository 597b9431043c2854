"""Read and update the sections of the results page."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).parents[2] / "notes" / "results.md"
_MACHINES_TITLE = "Machines"
MACHINE_PLACEHOLDER = "<machine>"


def format_table(header, rows):
    """Return a Markdown table."""
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows))


def parse_table(text):
    """Return the rows of the Markdown table in `text`, as dicts keyed by column name."""
    lines = [[field.strip() for field in line[1:-1].split("|")] for line in text.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], fields, strict=True)) for fields in lines[2:]]


class ResultsPage:
    """The page as an introduction, section bodies by title, and machine descriptions by label."""

    def __init__(self, path=RESULTS):
        self.path = path
        self.introduction, *sections = path.read_text(encoding="utf-8").split("\n## ")
        self.sections = {title: body.strip() for title, body in (section.split("\n", 1) for section in sections)}
        self.machines = {row["Label"]: row["Machine"] for row in parse_table(self.sections.pop(_MACHINES_TITLE, ""))}

    def register_machine(self, description):
        """Return the label of the machine `description`, such as "M1", and assign one if it is new."""
        for label, machine in self.machines.items():
            if machine == description:
                return label
        label = next(f"M{number}" for number in itertools.count(1) if f"M{number}" not in self.machines)
        self.machines[label] = description
        return label

    def set_section(self, title, body):
        """Replace the section `title`, or insert it after the last section with the same prefix, such as "Speed:"."""
        if title in self.sections:
            self.sections[title] = body
            return
        sections = list(self.sections.items())
        prefix = title.partition(":")[0]
        indices = [index for index, (other, _) in enumerate(sections) if other.startswith(f"{prefix}:")]
        sections.insert(indices[-1] + 1 if indices else len(sections), (title, body))
        self.sections = dict(sections)

    def render(self):
        """Return the page's text. Machines that no section refers to are omitted."""
        used_labels = set(re.findall(r"\[(M\d+)\]\(#machines\)", "\n".join(self.sections.values())))
        rows = [(label, self.machines[label]) for label in sorted(used_labels, key=lambda label: int(label[1:]))]
        sections = self.sections | {_MACHINES_TITLE: format_table(["Label", "Machine"], rows)}
        return self.introduction + "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items())

    def save(self):
        self.path.write_text(self.render(), encoding="utf-8")


def format_machine_link(label):
    return f"[{label}](#machines)"


def write_section(title, body, command, machine, path=RESULTS):
    """Write the section `title`, with a footer that has `command` and the label of `machine`.

    `machine` is in the format of `describe_machine`. Package versions after JAX's are specific to the benchmark, so
    they stay in the footer.
    """
    base_machine, packages = re.fullmatch(r"(.*?(?:, jax [^,]+|$))(?:, (.*))?", machine).groups()
    page = ResultsPage(path)
    footer = f"`{command}`, on {format_machine_link(page.register_machine(base_machine))}"
    if packages:
        footer += f" with {packages}"
    page.set_section(title, f"{body.strip()}\n\n{footer}.")
    page.save()


class MergedTable(NamedTuple):
    """A section that is updated one row at a time, so each row names its own machine."""

    title: str
    caption: str
    command: str
    key_columns: tuple[str, ...]
    value_columns: tuple[str, ...]

    def format_rows(self, rows):
        """Return the dicts `rows` as a Markdown table. A missing key is an empty field."""
        columns = self.key_columns + self.value_columns
        return format_table(columns, [[row.get(column, "") for column in columns] for row in rows])

    def merge_row(self, row, machine, path=RESULTS):
        """Update the row with the keys of `row`, or append it. `MACHINE_PLACEHOLDER` becomes a link to `machine`."""
        page = ResultsPage(path)
        machine_link = format_machine_link(page.register_machine(machine))
        new_row = {column: str(field).replace(MACHINE_PLACEHOLDER, machine_link) for column, field in row.items()}
        rows_by_key = {}
        for fields in [*parse_table(page.sections.get(self.title, "")), new_row]:
            key = tuple(fields[column] for column in self.key_columns)
            rows_by_key.setdefault(key, {}).update(fields)
        table = self.format_rows(rows_by_key.values())
        page.set_section(self.title, f"{self.caption}\n\n{table}\n\n`{self.command}`")
        page.save()
