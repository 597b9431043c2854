"""Reading, writing and summarizing facts that have a time."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from npembed import Graph, InputError, read_graph
from npembed.graph.reading.times import align_times, parse_time
from npembed.graph.reading.writing import write_graph
from npembed.graph.summary import summarize
from npembed.io.delimited import blocks

DATES = [datetime.datetime(2024, 1, 1) + datetime.timedelta(days=index) for index in range(40)]
SECONDS = [1_704_067_200.0 + 86400 * index for index in range(40)]
ROWS = [
    {"h": f"n{index % 7}", "t": f"n{index % 5}", "step": index, "year": 2020 - index, "date": date, "unix": int(unix)}
    for index, (date, unix) in enumerate(zip(DATES, SECONDS, strict=True))
]
HEADER = "head,relation,tail,date\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        texts = text if isinstance(text, dict) else {"train": text}
        for split, contents in texts.items():
            (tmp_path / f"{split}.txt").write_text(contents)
        return read_graph({split: tmp_path / f"{split}.txt" for split in texts}, **options)

    return write_and_read


def format_rows(row):
    return "".join(row.format(**fields) + "\n" for fields in ROWS)


def list_events(graph, split="train"):
    triples = graph.labelled(getattr(graph, split))
    return [(*triple, time) for triple, time in zip(triples, graph.times[split].tolist(), strict=True)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{h},r,{t},{date:%Y-%m-%d}"),
        ("", "{h},{t},{date:%d/%m/%Y}"),
        ("", "{date:%m/%d/%y},{h},{t}"),
        ("", "{h}\tr\t{t}\t{date:%b %d, %Y}"),
        ("", "{h},r,{t},{date:%Y%m%d}"),
        ("", "{h},r,{t},{unix}"),
        ("source,target,created_at\n", "{h},{t},{unix}000"),
        ("source,target,when\n", "{h},{t},{date:%Y-%m-%d}T02:00:00+02:00"),
        ("source,target,time,date\n", "{h},{t},09:{step:02},{date}"),
        ("source,target,year,joined,timestamp\n", "{h},{t},{year},1999-01-01,{unix}"),
        ("user_id:token\titem_id:token\ttimestamp:float\n", "{h}\t{t}\t{unix}"),
    ],
)
def test_read_graph_dates_become_seconds(read_text, header, row):
    graph = read_text(header + format_rows(row))
    assert graph.has_dates and graph.times["train"].tolist() == SECONDS
    assert ", time " in graph.notes[0]


def test_read_graph_day_serials_are_dates_only_under_date_name(read_text):
    assert read_text("source,target,order_date\na,b,45292.5\n").times["train"].tolist() == [SECONDS[0] + 43200]
    assert read_text("source,target,step\na,b,45292\n").times["train"].tolist() == [45292]


@pytest.mark.parametrize(
    ("header", "row", "field", "columns"),
    [
        ("", "{h},r,{t},{step}", "step", None),
        ("", "{h},r,{t},{year}", "year", None),
        ("source,target,time\n", "{h},{t},{step}", "step", None),
        ("source,target,year\n", "{h},{t},{year}", "year", "1,2"),
        ("source,target,round\n", "{h},{t},{step}", "step", "head=1,tail=2,time=round"),
    ],
)
def test_read_graph_years_and_steps_stay_numbers(read_text, header, row, field, columns):
    graph = read_text(header + format_rows(row), columns=columns)
    expected = [] if columns == "1,2" else [fields[field] for fields in ROWS]
    assert not graph.has_dates and list(graph.times.get("train", [])) == expected


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("source,target,time\n" + format_rows("{h},{t},{step}.5"), "the facts have no time"),
        ("source,target,time\n" + format_rows("{h},{t},09:{step:02}"), "the facts have no time"),
        ("head,relation,tail,travel_time\n" + format_rows("{h},r,{t},{step}"), "ignored 1 column"),
        ("head,relation,tail,order_id\n" + format_rows("{h},r,{t},{unix}"), "ignored 1 column"),
        (HEADER + "a,r,b,01/02/2024\n" + format_rows("{h},r,{t},"), "40 of 41 are blank"),
        ({"train": HEADER + format_rows("{h},r,{t},{date}"), "test": "n1,r,n2\n"}, "test has none"),
    ],
)
def test_read_graph_unusable_times_are_ignored_with_note(read_text, text, note):
    graph = read_text(text)
    assert not graph.times and note in " ".join(graph.notes)
    assert len(np.unique(graph.train, axis=0)) == len(graph.train)


def test_read_graph_python_sources_keep_times():
    rows = [(fields["h"], "r", fields["t"], fields["date"]) for fields in ROWS]
    frame = pd.DataFrame(rows, columns=["head", "relation", "tail", "seen"])
    sources = [rows, frame, pl.DataFrame(rows, list(frame), orient="row"), {"train": read_graph(rows)}]
    for source in sources:
        assert list_events(read_graph(source)) == [(*row[:3], time) for row, time in zip(rows, SECONDS, strict=True)]
    assert read_graph(np.array([[0, 0, 1, 3], [0, 0, 1, 5]])).times["train"].tolist() == [3, 5]


def test_read_graph_undirected_networkx_events_are_reversed_at_each_time():
    class MultiGraph:  # the part of networkx's interface that is read
        adjacency = None

        def is_directed(self):
            return False

        def edges(self, data):
            return [("a", "b", {"time": date}) for date in DATES[:2]]

    expected = [(head, "linked_to", tail, time) for head, tail in ("ab", "ba") for time in SECONDS[:2]]
    assert list_events(read_graph(MultiGraph())) == expected


def test_read_graph_small_splits_follow_train_time_column(read_text):
    graph = read_text({"train": format_rows("{h},r,{t},{step}"), "test": "n1,r,n2,50\nn1,r,n2,45\n"})
    assert graph.times["test"].tolist() == [50, 45]
    pairs = [(fields["h"], fields["t"], fields["unix"]) for fields in ROWS]
    graph = read_graph({"train": pairs[:-1], "test": pairs[-1:]})
    assert list_events(graph, "test") == [("n4", "linked_to", "n4", SECONDS[-1])]


@pytest.mark.parametrize("steps", [[*range(30), 4], [0] * 30 + [1]])
def test_read_graph_unnamed_integers_are_confirmed_after_first_block(read_text, monkeypatch, steps):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK_CHARACTERS", 60)
    with pytest.raises(InputError, match="head=1,relation=2,tail=3,time=4"):
        read_text("".join(f"a,r,b,{step}\n" for step in steps))


def test_read_graph_date_order_is_decided_over_all_splits(read_text):
    train = HEADER + "a,r,b,01/02/2024\n"
    graph = read_text({"train": train, "test": HEADER + "a,r,b,02/13/2024\n"})
    assert graph.times["train"].tolist() == [SECONDS[1]] and "order mdy" in graph.notes[-1]
    with pytest.raises(InputError, match=r"line 2: '01/02/2024' is ambiguous.*date_order='dmy'"):
        read_text(train)
    assert read_text(train, date_order="dmy").times["train"].tolist() == [SECONDS[31]]
    assert read_text(HEADER + "a,r,b,01/01/2024\n").times["train"].tolist() == [SECONDS[0]]


@pytest.mark.parametrize("row", ["{h},r,{t},{date}", "{h},r,{t},{date:%d/%m/%Y}", "{h},r,{t},{step}"])
def test_read_graph_invalid_time_raises_with_line(read_text, row):
    with pytest.raises(InputError, match="line 42: 'soon' in column 4"):
        read_text(HEADER + format_rows(row) + "a,r,b,soon\n")


def test_read_graph_blank_time_becomes_earliest_and_constant_time_is_kept(read_text):
    graph = read_text(HEADER + "a,r,b,2024-01-02\nb,r,c,NA\nc,r,a,2024-01-02\n")
    assert graph.times["train"].tolist() == [SECONDS[1]] * 3
    assert "Set 1 blank time to the earliest, 2024-01-02" in graph.notes[1] and "ignore it" in graph.notes[2]


def test_read_graph_repeats_counts_and_contradictions_depend_on_time(read_text):
    graph = read_text("source,target,count,step\na,b,2,5\na,b,3,6\na,b,4,5\n")
    assert (graph.times["train"].tolist(), graph.weights["train"].tolist()) == ([5, 6], [6, 3])
    graph = read_text("source,target,label,step\na,b,1,5\na,b,1,6\na,b,0,6\nb,c,0,7\n")
    assert list_events(graph) == [("a", "linked_to", "b", 5)]
    assert graph.labelled(graph.test_false) == [("b", "linked_to", "c")]
    graph = read_text({"train": "a,r,b,5\na,r,b,6\na,r,b,6\n", "valid": "a,r,b,6\n", "test": "a,r,b,7\n"})
    notes = " ".join(graph.notes)
    assert "Merged 1 repeated event in train" in notes and "Train also contains 1 valid event" in notes
    assert "at or after 1 valid event" in notes and "test event" not in notes


@pytest.mark.parametrize(
    ("times", "has_dates"), [([-1e9, 0.25, SECONDS[0]], True), ([3, 1, 1], False), ([0.5, 2.25, 7], False)]
)
def test_write_graph_times_round_trip(tmp_path, times, has_dates):
    triples = [[0, 0, 1]]
    options = {"times": {"train": times[:2], "test": times[2:]}, "has_dates": has_dates, "test_false": [[1, 0, 0]]}
    graph = Graph("ab", "r", triples * 2, test=triples, **options)
    write_graph(graph, tmp_path)
    copy = read_graph(tmp_path)
    assert [list_events(copy, split) for split in graph.times] == [list_events(graph, split) for split in graph.times]
    assert copy.has_dates == has_dates and copy.test_false.tolist() == [[1, 0, 0]]


def test_summarize_reports_period_and_recurring_fraction():
    rows = [("a", "r", "b", DATES[0]), ("b", "r", "a", DATES[0]), ("c", "r", "a", DATES[1])]
    summary = summarize(read_graph({"train": rows, "test": [("a", "r", "b", DATES[2])]}))
    assert (summary.period, summary.recurring_fraction) == (("2024-01-01", "2024-01-03"), 0.25)
    assert summary.shared["train_and_test"] == 0 and "25.0% of events" in str(summary)
    assert "period" not in summarize(read_graph([row[:3] for row in rows])).to_dict()


def test_parse_time_accepts_every_form_of_date():
    texts = ["2024-01-01", " 1 Jan 2024", "2024", "20240101", "1704067200000", "2024-01-01T01:00+01:00"]
    objects = [DATES[0], DATES[0].date(), np.datetime64("2024-01-01T00"), pd.Timestamp("2024-01-01", tz="UTC")]
    assert {parse_time(value, True) for value in [*texts, *objects, 2024, SECONDS[0]]} == {SECONDS[0]}
    assert [parse_time(value, False) for value in ("7", 2024, np.float32(0.5))] == [7, 2024, 0.5]


@pytest.mark.parametrize(
    ("value", "has_dates"),
    [
        ("01/02/2024", True),
        ("7", True),
        (None, True),
        (pd.NaT, True),
        (DATES[0], False),
        (np.inf, False),
        (True, False),
    ],
)
def test_parse_time_invalid_value_raises_input_error(value, has_dates):
    with pytest.raises(InputError, match=r"^time "):
        parse_time(value, has_dates)


def test_align_times_converts_years_and_rejects_other_mismatches():
    assert align_times(read_graph([("a", "r", "b", 2024)]), True).times["train"].tolist() == [SECONDS[0]]
    for time, has_dates in ((7, True), (DATES[0], False)):
        with pytest.raises(InputError, match="as the model's are"):
            align_times(read_graph([("a", "r", "b", time)]), has_dates)
