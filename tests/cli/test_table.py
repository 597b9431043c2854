import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from npembed import load
from npembed.cli import main

SMALL_MODEL_ARGUMENTS = [
    "--hidden",
    "16",
    "--width",
    "2",
    "--bins",
    "4",
    "--epochs",
    "12",
    "--learning-rate",
    "0.02",
    "--quiet",
]
SMALL_MODEL_ARGUMENTS += ["--networks", "1"]
CITIES = ["Oslo", "NA", "=1+1"]


@pytest.fixture
def run_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_table(*arguments, status=0):
        code, captured = main(["table", *arguments]), capsys.readouterr()
        assert code == status, captured.err
        return captured.err if status else captured.out

    return run_table


def write_shop_table(name, is_german=False, row_count=90):
    with open(name, "w", newline="") as file:
        writer = csv.writer(file, delimiter=";" if is_german else ",")
        writer.writerow(["id", "city", "price", "day", "sales"])
        for n in range(row_count):
            day, price = n % 28 + 1, 1000.25 + 100 * (n % 7)
            sales = 10 * (n % 3) - price / 100
            numbers = [f"{x:_}".replace(".", ",").replace("_", ".") if is_german else x for x in (price, sales)]
            date = f"{day:02}.03.2024" if is_german else f"2024-03-{day:02}"
            writer.writerow([f"{n:03}", CITIES[n % 3], numbers[0], date, numbers[1]])


def run_fit(run_table, data, *extra_arguments, status=0):
    return run_table(
        "fit",
        data,
        "--target",
        "sales",
        "--ignore",
        "id",
        "-o",
        "m.npembed",
        *SMALL_MODEL_ARGUMENTS,
        *extra_arguments,
        status=status,
    )


def test_fit_predict_and_transform_keep_rows_and_order(run_table):
    write_shop_table("shop.csv")
    kinds = json.loads(run_fit(run_table, "shop.csv", "--json"))["columns"]
    assert kinds == {"id": "ignore", "city": "category", "price": "number", "day": "date"}
    rows = list(csv.DictReader(io.StringIO(run_table("predict", "m.npembed", "shop.csv"))))
    assert [row["id"] for row in rows] == [f"{n:03}" for n in range(90)]
    assert [row["city"] for row in rows[:3]] == ["Oslo", "NA", "'=1+1"]
    assert np.mean([abs(float(row["prediction"]) - float(row["sales"])) for row in rows]) < 2
    output = json.loads(run_table("transform", "m.npembed", "shop.csv", "--json"))
    assert output["columns"][:6] == ["id", "sales", "city_0", "city_1", "price", "day"]
    assert [row[0] for row in output["rows"]] == [row["id"] for row in rows]
    assert len({row[2] for row in output["rows"][::3]}) == 5  # the training table gets out-of-fold vectors
    output = json.loads(run_table("transform", "m.npembed", "shop.csv", "--json", "--new-rows"))
    assert len({row[2] for row in output["rows"][::3]}) == 1


def test_fit_and_evaluate_report_metrics_in_target_units(run_table):
    write_shop_table("shop.csv", is_german=True)
    captured = run_fit(run_table, "shop.csv")
    assert "importance" in captured and "On held-out rows" in captured and "The file holds" in captured
    rows = json.loads(run_table("predict", "m.npembed", "shop.csv", "--interval", "0.9", "--json"))["rows"]
    sales = np.array([float(row[4].replace(",", ".")) for row in rows])
    predicted, lower, upper = np.array([row[5:] for row in rows]).T
    assert (lower < upper).all()
    error = json.loads(run_table("evaluate", "m.npembed", "shop.csv", "--json"))["quality"][0]
    expected = {"model": np.sqrt(np.mean((sales - predicted) ** 2)), "baseline": sales.std()}
    assert error == pytest.approx({"target": "sales", "metric": "RMSE", **expected})


def test_similar_export_and_map_accept_column(run_table, capsys):
    write_shop_table("shop.csv")
    run_fit(run_table, "shop.csv", "--epochs", "2")
    levels, vectors = load("m.npembed").vectors("city")
    assert main(["similar", "m.npembed", "Oslo"]) == 2 and "Give --column; it has" in capsys.readouterr().err
    assert main(["similar", "m.npembed", "Oslo", "--column", "city", "--json"]) == 0
    distances = [row["distance"] for row in json.loads(capsys.readouterr().out)["similar"]]
    assert distances == pytest.approx(sorted(np.linalg.norm(vectors - vectors[levels.index("Oslo")], axis=1))[1:])
    for output in ("city.npz", "city.csv"):
        assert main(["export", "m.npembed", "--column", "city", "-o", output]) == 0
    with np.load("city.npz") as saved:
        assert saved["levels"].tolist() == levels and (saved["level"] == vectors).all()
    assert Path("city.csv").read_text().startswith("label,level_0,level_1\n'=1+1,")
    assert main(["plot", "map", "m.npembed", "--column", "city", "--around", "Oslo", "-o", "city.svg"]) == 0
    assert "3 levels by PCA" in Path("city.svg").read_text()


def test_fit_multiple_targets_with_weights_and_validation_file(run_table, tmp_path):
    for name, rows in (("train.csv", 60), ("valid.csv", 7)):
        (tmp_path / name).write_text("x,w,a,b\n" + "p,1,1.5,10\nq,1,2.5,20\nq,0,900,900\n" * rows)
    arguments = ["--target", "a", "--target", "b", "--weight", "w", "--valid", "valid.csv", "-o", "m.npembed", "--json"]
    assert json.loads(run_table("fit", "train.csv", *arguments, *SMALL_MODEL_ARGUMENTS))["columns"] == {"x": "category"}
    output = json.loads(run_table("predict", "m.npembed", "valid.csv", "--json"))
    assert output["columns"][4:] == ["prediction_a", "prediction_b"]
    assert output["rows"][1][4:] == pytest.approx([2.5, 20], rel=0.1)


def test_fit_keeps_class_labels_verbatim(run_table, tmp_path):
    (tmp_path / "codes.csv").write_text("id,x,sales\n" + "1,a,250.1\n2,b,250.10\n3,c,401.9\n" * 5)
    classes = json.loads(run_fit(run_table, "codes.csv", "--task", "classification", "--json"))["classes"]
    assert classes == ["250.1", "250.10", "401.9"]


def test_predict_decimal_commas_gives_equal_values_in_input_format(run_table):
    results = []
    for is_german in (False, True):
        write_shop_table("shop.csv", is_german)
        run_fit(run_table, "shop.csv")
        run_table("predict", "m.npembed", "shop.csv", "-o", "out.csv")
        with open("out.csv") as file:
            results.append([row["prediction"] for row in csv.DictReader(file, delimiter=";" if is_german else ",")])
    assert results[1] == [text.replace(".", ",") for text in results[0]]


def test_output_of_other_file_type_is_not_overwritten(run_table, tmp_path):
    write_shop_table("shop.csv")
    write_shop_table("other.csv")
    for _ in range(2):
        run_fit(run_table, "shop.csv", "--epochs", "1")
    (tmp_path / "old").write_bytes((tmp_path / "m.npembed").read_bytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "not a model file" in run_fit(run_table, "shop.csv", "-o", "other.csv", status=2)
    assert "is a model file" in run_table("predict", "m.npembed", "shop.csv", "-o", "old", status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("extra_arguments", [[], ["--category", "x"]])
def test_output_keeps_decimal_comma_of_target_column(run_table, tmp_path, extra_arguments):
    (tmp_path / "shop.csv").write_text("id;x;sales\n1;1;1,5\n2;2;2,5\n3;3;4,25\n")
    run_fit(run_table, "shop.csv", *extra_arguments)
    for action in ("predict", "transform"):
        assert "." not in run_table(action, "m.npembed", "shop.csv")
    assert "." in run_table("predict", "m.npembed", "shop.csv", "--decimal", ".")


def test_predict_classifier_writes_probabilities(run_table):
    write_shop_table("shop.csv")
    Path("shop.csv").write_text(Path("shop.csv").read_text().replace(",NA,", ",None,"))
    assert "(3 classes)" in run_table(
        "fit", "shop.csv", "--target", "city", "--ignore", "id,day", "-o", "m.npembed", *SMALL_MODEL_ARGUMENTS
    )
    output = json.loads(run_table("predict", "m.npembed", "shop.csv", "--json"))
    assert output["columns"][5:] == ["prediction", "probability_=1+1", "probability_None", "probability_Oslo"]
    assert np.mean([row[5] == row[1] for row in output["rows"]]) > 0.9
    assert sum(output["rows"][0][6:]) == pytest.approx(1)


def write_headerless(name, columns=slice(None), row_count=60):
    rows = [[n % 2, 10.5 + n % 7, ["ash", "elm"][n % 2], n % 3] for n in range(row_count)]
    Path(name).write_text("".join("\t".join(map(str, row[columns])) + "\n" for row in rows))


@pytest.mark.parametrize("arguments", [["--target", "1"], ["--target", "1", "--no-header"]])
def test_headerless_file_is_read_by_position(run_table, arguments):
    write_headerless("train.tsv")
    summary = json.loads(run_table("fit", "train.tsv", *arguments, "-o", "m.npembed", "--json", *SMALL_MODEL_ARGUMENTS))
    assert summary["columns"] == {"2": "number", "3": "category", "4": "number"}
    assert json.loads(run_table("evaluate", "m.npembed", "train.tsv", "--json"))["rows"] == 60
    for columns, row_count in [(slice(None), 4), (slice(1, None), 4), (slice(1, None), 1)]:
        write_headerless("new.tsv", columns, row_count)
        rows = json.loads(run_table("predict", "m.npembed", "new.tsv", "--json"))["rows"]
        assert [row[-3] for row in rows] == ["0", "1", "0", "1"][:row_count]


def test_headerless_file_resolves_first_row_value_unless_ambiguous(run_table):
    write_headerless("train.tsv")
    assert "Predicts '3'" in run_table("fit", "train.tsv", "--target", "ash", "-o", "m.npembed", *SMALL_MODEL_ARGUMENTS)
    assert "could mean the columns 1, 4" in run_table("fit", "train.tsv", "--target", "0", "-o", "m.npembed", status=2)


@pytest.mark.parametrize("header", ["0,1,2", "country,2019,2020", "country,400.5,410.5", "a,2020-01,2020-02"])
def test_numeric_header_is_kept(run_table, header):
    Path("wide.csv").write_text(header + "\n" + "".join(f"{'ab'[n % 2]},{n}.5,{n % 7}.25\n" for n in range(30)))
    *features, target = header.split(",")
    summary = json.loads(
        run_table("fit", "wide.csv", "--target", target, "-o", "m.npembed", "--json", *SMALL_MODEL_ARGUMENTS)
    )
    assert list(summary["columns"]) == features


def test_evaluate_converts_target_to_training_unit(run_table):
    for name, unit, factor in [("train.csv", "kg", 1), ("test.csv", "g", 1000)]:
        Path(name).write_text("id,x,sales\n" + "".join(f"{n},{n / 2},{n * factor} {unit}\n" for n in range(60)))
    run_fit(run_table, "train.csv")
    expected = json.loads(run_table("evaluate", "m.npembed", "train.csv", "--json"))["quality"][0]
    assert json.loads(run_table("evaluate", "m.npembed", "test.csv", "--json"))["quality"][0] == pytest.approx(expected)


def test_predict_unseen_levels_prints_warning(run_table, tmp_path, capsys):
    write_shop_table("shop.csv")
    run_fit(run_table, "shop.csv")
    (tmp_path / "new.csv").write_text("day,price,city\n2024-03-01,1,OSLO\n2024-03-01,1,Oslo\n")
    assert main(["table", "predict", "m.npembed", "new.csv"]) == 0
    assert "such as 'OSLO' count as unknown in 1 row." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "extra_arguments", "message"),
    [
        ("id,x,sale\n1,2,3\n", [], "Did you mean 'sale'"),
        ("id,x,sales\n1,2,3\n2,3,\n", [], "line 3: the target is missing"),
        ("id,x,sales\n1,2,no\n2,3,NA\n3,4,yes\n", [], "line 3: the target is missing, written 'NA'"),
        ("id,x,sales\n1,01/02/2024,3\n2,03/04/2024,4.5\n", [], "line 2: '01/02/2024' is ambiguous"),
        ("id,x,sales\n", [], "no rows"),
        ("id,x,sales\n1,2,a\n2,3,a\n", [], "only one class"),
        ("id,x,sales\n1,2,a\n", ["--task", "regression"], "line 2: 'a' is not a number"),
        ("id,x,sales\n1,2,3\n", ["--category", "id"], "two kinds"),
        ("id,x,sales\n1,2,3\n", ["-o", "bad.csv"], "also an input"),
    ],
)
def test_fit_invalid_input_reports_cause_and_writes_nothing(run_table, tmp_path, text, extra_arguments, message):
    (tmp_path / "bad.csv").write_text(text)
    assert message in run_fit(run_table, "bad.csv", *extra_arguments, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"] and (tmp_path / "bad.csv").read_text() == text
