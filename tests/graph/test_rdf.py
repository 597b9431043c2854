import contextlib
import socket

import pytest

from npembed import InputError, read_graph

oxigraph = pytest.importorskip("pyoxigraph")
TURTLE = """\ufeff@prefix : <urn:x:> .\r
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Zoë :knows :Bob ; :age 7 ; rdfs:label "Zoé"@fr, "Zoe"@en-GB, "Zo" .
:knows rdfs:label "kennt"@de .
:Eve rdfs:label "Eve" .
"""


@pytest.fixture
def read_rdf(tmp_path):
    def read_text(contents, name="a.ttl", **options):
        (tmp_path / name).write_bytes(contents.encode())
        return read_graph(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize("suffix", ["ttl", "nt", "nq", "trig", "n3", "rdf", "owl", "jsonld"])
def test_read_graph_rdf_syntax_gives_names_and_ignores_literals(read_rdf, suffix):
    syntax = oxigraph.RdfFormat.from_extension(suffix.replace("owl", "rdf"))
    quads = oxigraph.parse(TURTLE[1:], oxigraph.RdfFormat.TURTLE)
    graph = read_rdf(oxigraph.serialize(quads, format=syntax).decode(), f"a.{suffix}")
    assert graph.labelled(graph.train) == [("urn:x:Zoë", "urn:x:knows", "urn:x:Bob")]
    assert graph.names == {"urn:x:Zoë": "Zoe", "urn:x:knows": "kennt"}
    assert "ignored 1 triple" in graph.notes[0]


def test_read_graph_literals_option_adds_entities(read_rdf):
    graph = read_rdf(TURTLE, "turtle.owl", literals=True)
    assert (len(graph.train), graph.names["urn:x:Eve"]) == (7, "Eve")
    assert '"Zoé"@fr' in graph.entities


def test_read_graph_blank_nodes_have_distinct_stable_labels(read_rdf, tmp_path):
    blank_node = "_:" + "ab12" * 8
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "x.ttl").write_text(f"<{split}> <r> [], [], _:x-1, {blank_node} .")
    sources = {split: tmp_path / split / "x.ttl" for split in ("train", "test")}
    graph = read_graph(sources)
    assert len(graph.entities) == 2 + 4 + 2
    assert {"_:x-1", blank_node} < set(graph.entities)
    assert graph.entities == read_graph(sources).entities


def test_read_graph_relative_iris_are_unchanged(read_rdf):
    iris = ["m/01", "/m/01", "../m/01", "//m/01", "#m"]
    assert read_rdf("".join(f"<{iri}> <r> <m/01> .\n" for iri in iris), "a.nt").entities == iris


def test_read_graph_rdf_reads_long_files_and_rejects_invalid_ones(read_rdf, tmp_path):
    heads = [f"{'é' * 99}{n}" for n in range(300)]
    assert read_rdf("".join(f"<{head}> <r> <{head}> .\n" for head in heads), "b.nt").entities == heads
    with pytest.raises(InputError, match=r"N-Triples.*line 2"):
        read_rdf("<a> <b> <c> .\n<a> <b> .", "bad.nt")
    with pytest.raises(InputError, match=r"no triples.*literals=True"):
        read_rdf("<a> <b> 1 .")
    (tmp_path / "a.nt").write_bytes("<Zoë> <r> <b> .".encode("cp1252"))
    with pytest.raises(InputError, match="encoding="):
        read_graph(tmp_path / "a.nt")
    assert read_graph(tmp_path / "a.nt", encoding="cp1252").entities[0] == "Zoë"


def test_read_graph_rdf_references_are_not_fetched(read_rdf):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/x"
        rdf = '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"/>'
        for name, contents in {
            "a.jsonld": f'{{"@context": "{url}", "@id": "urn:a", "knows": "urn:b"}}',
            "a.rdf": f'<?xml version="1.0"?><!DOCTYPE r SYSTEM "{url}" [<!ENTITY e SYSTEM "{url}">]>{rdf}',
            "a.ttl": f"<a> <http://www.w3.org/2002/07/owl#imports> <{url}> .",
        }.items():
            with contextlib.suppress(InputError):
                read_rdf(contents, name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_read_graph_n3_quoted_formula_is_not_asserted(read_rdf):
    graph = read_rdf("<joe> <says> { <moon> <is> <cheese> } .", "a.n3")
    assert graph.relations == ["says"]


def test_read_graph_blank_node_in_triple_term_has_stable_label(read_rdf):
    text = "<< [] <p> <o> >> <q> <r> . <a> <b> <<( <c> <d> <<( [] <p> <o> )>> )>> ."
    assert read_rdf(text).entities == read_rdf(text).entities
