"""The built-in graph: five generations of a synthetic genealogy. (Ada, mother, X) reads "Ada's mother is X"."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from npembed.graph.graph import SPLITS, Graph
from npembed.graph.triples.holdout_pool import HoldoutPool

# (head, body): a person's grandmother is their mother's mother, or their father's mother.
RULES = (
    ("grandmother", ("mother", "mother")),
    ("grandmother", ("father", "mother")),
    ("grandfather", ("mother", "father")),
    ("grandfather", ("father", "father")),
    ("aunt_or_uncle", ("mother", "sibling")),
    ("aunt_or_uncle", ("father", "sibling")),
)
_CHILD_COUNTS = (3, 4, 5, 4) * 4  # of the couples in each generation
_GENERATION_COUNT = 4  # after the founders

_FEMALE_NAMES = """
Abby Agnes Aiko Alba Alice Alma Amara Amy Anika Anna Asha Astrid Ava Bea Bella Beth Bianca Brenda Carla Carmen Celia
Chloe Clara Cleo Cora Daisy Dalia Daphne Delia Diana Dina Dora Edith Elena Eliza Ella Elsa Emma Erin Esther Eva Farah
Fatima Fay Fiona Flora Freya Frida Gemma Gina Gloria Grace Greta Gwen Hana Hazel Heidi Helen Hilda Holly Ida Imani Ines
Ingrid Irene Iris Isla Ivy Jade Jane Joan Joy Julia June Karen Kate Keiko Kira Lara Laura Layla Leah Lena Lily Lina
Lola Lucy Lydia Mabel Maria Marta Maya Mei Mia Mina Molly Mona Nadia Naomi Nell Nina Noor Nora Olga Olive Opal Paula
Pearl Petra Phoebe Pia Polly Priya Rachel Rita Rosa Ruby Ruth Sally Sana Sara Selma Sofia Sonia Stella Ada Sylvia
Tara Tess Thea Tina Uma Una Vera Violet Wanda Wendy Willa Xenia Yara Yoko Yvonne Zara Zoe
"""
_MALE_NAMES = """
Aaron Abel Adam Ahmed Alan Albert Ali Amir Anton Arjun Arthur Axel Basil Ben Bob Boris Brian Bruno Caleb Carl Cecil
Chen Colin Conrad Cyrus Dan David Dean Diego Dmitri Duncan Edgar Edwin Eli Emil Enzo Eric Ethan Ezra Felix Finn Frank
Fred Gavin George Gil Glen Gordon Gus Guy Hans Harry Hassan Hector Henry Hiro Hugo Ian Igor Isaac Ivan Jack Jacob Jamal
James Jasper Joel Jonas Jorge Juan Kai Keith Ken Kofi Kurt Lars Leo Lewis Liam Louis Luca Luke Malik Marco Mark Martin
Mateo Max Milo Nathan Ned Neil Nico Nils Noah Olaf Oliver Omar Oscar Otto Owen Pablo Paul Pedro Peter Philip Quentin
Rafael Raj Ralph Ravi Ray Rex Rolf Ross Roy Rufus Sam Saul Sean Seth Silas Simon Stefan Sven Tariq Ted Theo Tim Toby
Tom Umar Victor Vince Walter Wei Will Xavier Yuri Yusuf Zack Zane Zeno Zoltan
"""

type Relatives = dict[str, dict[str, list[str]]]  # relation -> person -> relatives


def family(seed: int = 0) -> Graph:
    """Return a graph of 288 people, split into train, valid and test. The fact about Ada's mother is in test."""
    generator = np.random.default_rng(seed)
    relatives = _generate_relatives(generator)
    while not relatives["mother"].get("Ada"):
        relatives = _generate_relatives(generator)
    for head, body in RULES:
        for person in relatives[body[0]]:
            endpoints = [person]
            for relation in body:
                endpoints = [target for source in endpoints for target in relatives[relation].get(source, ())]
            relatives[head][person] += endpoints
    facts = [
        (person, relation, target)
        for relation in relatives
        for person, targets in relatives[relation].items()
        for target in targets
    ]
    ada_mother_row = facts.index(("Ada", "mother", relatives["mother"]["Ada"][0]))
    is_ada_parent = np.array([head == "Ada" and relation in ("mother", "father") for head, relation, _ in facts])
    split_size = round(len(facts) / 10)
    # As in `split`, a sibling fact is held out together with its mirror.
    pool = HoldoutPool(_build_graph({"train": facts}).train, is_pinned=is_ada_parent)
    valid, test = pool.draw_splits([split_size, split_size - 1], np.random.default_rng(seed))
    test = np.append(test, ada_mother_row)
    train = np.delete(np.arange(len(facts)), np.concatenate([valid, test]))
    return _build_graph(
        {name: [facts[row] for row in rows] for name, rows in zip(SPLITS, (train, valid, test), strict=True)}
    )


def _build_graph(splits: Mapping[str, Sequence[Sequence[str]]]) -> Graph:
    """Return the graph of the labeled `splits`, with ids in order of first occurrence."""
    facts = [fact for split_facts in splits.values() for fact in split_facts]
    people = list(dict.fromkeys(person for fact in facts for person in fact[::2]))
    relations = list(dict.fromkeys(relation for _, relation, _ in facts))
    ids = {label: index for labels in (people, relations) for index, label in enumerate(labels)}
    triples = {name: np.array([[ids[label] for label in fact] for fact in splits[name]]) for name in splits}
    return Graph(people, relations, triples["train"], triples.get("valid", []), triples.get("test", []))


def _generate_relatives(generator: np.random.Generator) -> Relatives:
    """Return each person's mother, father and siblings."""
    relatives: Relatives = defaultdict(lambda: defaultdict(list))
    names = [iter(generator.permutation(text.split()).tolist()) for text in (_FEMALE_NAMES, _MALE_NAMES)]
    couples = [(next(names[0]), next(names[1])) for _ in _CHILD_COUNTS]
    for _ in range(_GENERATION_COUNT):
        count_per_sex = sum(_CHILD_COUNTS) // 2
        women, men = ([next(unused_names) for _ in range(count_per_sex)] for unused_names in names)
        unassigned = iter(generator.permutation(women + men).tolist())
        for (mother, father), child_count in zip(couples, _CHILD_COUNTS, strict=True):
            children = [next(unassigned) for _ in range(child_count)]
            for child in children:
                relatives["mother"][child] = [mother]
                relatives["father"][child] = [father]
                relatives["sibling"][child] = [sibling for sibling in children if sibling != child]
        couples = []
        for woman in women[: len(_CHILD_COUNTS)]:
            man = next(man for man in men if not _find_ancestors(relatives, man) & _find_ancestors(relatives, woman))
            men.remove(man)
            couples.append((woman, man))
    return relatives


def _find_ancestors(relatives: Relatives, person: str) -> set[str]:
    """Return the parents and grandparents of `person`."""
    parents = relatives["mother"][person] + relatives["father"][person]
    ancestors = set(parents)
    for parent in parents:
        for relation in ("mother", "father"):
            ancestors.update(relatives[relation].get(parent, ()))
    return ancestors
