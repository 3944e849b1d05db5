import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import errorbar as eb
from errorbar._limits import STUDY_BYTES
from errorbar.studies.fill import fill
from errorbar.studies.forms import Grid, RunSettings, Source
from errorbar.studies.nodes import Faults, node_of
from errorbar.studies.study_file import overridden, read_yaml

QUICK = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def read(text, changes=None, form=None):
    faults = Faults("s.yaml")
    node = read_yaml(text.encode() if isinstance(text, str) else text, faults)
    node = overridden(node, changes, faults)
    found = node.plain() if form is None else fill(form, node, faults)
    faults.settle()
    return found


def test_scalars_are_those_of_yaml_1_2():
    found = read(
        "[1e-3, 1.5E2, .5, -3, 10_000, true, ~, no, on, 007, 1:30, 2020-01-02, '3', !!str 4]"
    )
    numbers = [0.001, 150.0, 0.5, -3, 10_000, True, None]
    assert found == [*numbers, "no", "on", "007", "1:30", "2020-01-02", "3", "4"]


@pytest.mark.parametrize("name", ["no", "007", "1.10", "1e3", "True", "2020-01-02", "12", "0x1F"])
def test_a_column_keeps_its_spelling(name):
    found = read(f"target: {name}\ngroup: {name}\ncolumns: {{drop: [{name}]}}", form=Source)
    assert (found.target, found.group, found.columns.drop) == (name, name, (name,))


def test_yes_and_no_are_switches_only_where_one_is_wanted():
    training = read("training: {freeze: yes, early_stopping: off}", form=Grid).training
    assert (training.freeze, training.early_stopping) == (True, False)
    with pytest.raises(eb.InputError, match=r"line 1, folds: Cannot take True"):
        read("folds: true", form=Grid)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_from_windows(encoding):
    data = "---\r\ntarget: Größe # mm\r\nwith:\r\n  n: 3\r\n---\r\n".encode(encoding)
    assert read(data) == {"target": "Größe", "with": {"n": 3}}


def test_tabs_between_values_are_spaces_and_those_in_quotes_stay():
    found = read("a:\t1\t# note\n\t\nb: 'x:\ty\t#'\t\r\nc: {d:\t2,\n\te: 3}")
    assert found == {"a": 1, "b": "x:\ty\t#", "c": {"d": 2, "e": 3}}
    assert read("a: \t|\n  x:  1\n  # y\n") == {"a": "x:  1\n# y\n"}


def test_what_yaml_would_take_for_a_number_stays_text_where_any_value_will_do():
    found = read("with: {a: 007, b: 0x1F, c: 2020_01, d: 2020-01-02, e: ''}", form=Source)
    assert [*found.arguments.values()] == ["007", "0x1F", "2020_01", "2020-01-02", ""]


def test_aliases_and_merges():
    found = read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\nc: *a", ["c.x=9"])
    assert found == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 9, "y": 2}}


LAUGHS = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)
)
TOWER = "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50))
REFUSED = {
    "line 3, a.b: 'b' is given twice, first on line 2": "a:\n  b: 1\n  b: 2",
    "takes no tags. Remove !!python/object/apply:len": "a: !!python/object/apply:len [[]]",
    "line 2: This is not YAML": "a:\n\tb: 1",
    "line 2: .* no-break spaces": "a:\N{NO-BREAK SPACE}1\nb: 2",
    "Save it as UTF-8": "a: Größe".encode("cp1252"),
    "line 3: A second document": "a: 1\n---\nb: 1",
    "line 1: With each alias counted in full.* nesting": "a: &a [*a]",
    "line 2: .* undefined alias.* single quotes": "a: 1\nb: *x",
    "line 1, a: A study takes no tags. Remove !!int": "a: !!int '4'",
    "at least 200,001 values": "[" + "1," * 200_000,
    "A key must be a name": "{[a]: 1}",
    "values, but the limit is 200,000": LAUGHS,
    "levels of nesting, but the limit is 32": TOWER,
    "at least 33 levels": "[" * 40 + "]" * 40,
    "line 1: .*(nesting|depth)": "[" * 100_000,
    "limit is 4,194,304": "#" * (STUDY_BYTES.most + 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused(message):
    with pytest.raises(eb.InputError, match=message):
        read(REFUSED[message])


def test_set_reads_yaml_and_reaches_into_lists_and_dotted_names():
    changes = ["training.epochs=3", "m.0.k=[a,1e-2]", "data.v1.2.target=x=y", "seeds="]
    assert read("m: [{k: 1}, b]\ndata: {v1.2: {target: t}}\nseeds: 3", changes) == {
        "m": [{"k": ["a", 0.01]}, "b"],
        "data": {"v1.2": {"target": "x=y"}},
        "seeds": None,
        "training": {"epochs": 3},
    }
    with pytest.raises(eb.InputError, match=r"(?s)3 faults.*key=value.*no '2'.*has no keys"):
        read("m: [a, b]", ["m", "m.2=c", "m.0.k=1"])
    with pytest.raises(eb.InputError, match=r"--set, training.epoch: .* Did you mean 'epochs'"):
        read("", ["training.epoch=3"], Grid)


def test_a_mapping_may_hold_settings_but_no_other_objects():
    given = {"methods": (eb.methods.Ensemble(members=3),), "seeds": range(2)}
    assert node_of(given).plain() == {
        "methods": [{"name": "ensemble", "members": 3}],
        "seeds": [0, 1],
    }
    with pytest.raises(eb.InputError, match=r"methods.0 is a function.*module:function"):
        node_of({"methods": [read]})
    given["seeds"] = given
    with pytest.raises(eb.InputError, match="does not contain itself"):
        node_of(given)


def trees(keys, leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=8,
    )


NUMBERS = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.floats(-1e300, 1e300)


TEXTS = st.lists(st.sampled_from([*"a1.e-:#'\"\\\n\t é😀!", "no", "<<"]), max_size=4).map("".join)


@QUICK
@given(trees(TEXTS, NUMBERS | TEXTS))
def test_json_is_read_back(value):
    assert read(json.dumps(value)) == value


PIECES = [*"[]{}:,-?&*!|>'\"#%\n\t \\a1\0é", "<<: ", ": ", "- ", "&a ", "*a", "---", "1e9", "\\ud8"]


@QUICK
@given(st.binary(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_bytes_are_read_or_refused(text):
    try:
        read(text)
    except eb.InputError as error:
        assert str(error).startswith("s.yaml")  # noqa: PT017


KEYS = ["training", "seeds", "freeze", "slurm", "setup", "images", "size", "columns", "missing"]


@QUICK
@given(
    st.sampled_from([Grid, RunSettings, Source]),
    trees(st.sampled_from([*KEYS, "with", "drop", "self"]), NUMBERS | st.just("a")),
)
def test_any_values_fill_a_form_or_are_refused(form, value):
    try:
        assert isinstance(read(json.dumps(value), form=form), form)
    except eb.InputError as error:
        assert str(error).startswith("s.yaml")  # noqa: PT017
