"""A sound study gives the plan that it spells out. Any other is refused, and nothing else."""

import copy
import io
import json
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from study_cases import beams

import errorbar as eb


def some(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


@st.composite
def studies(draw):
    """Return a study, and the method, members, epochs, calibrator, seed and fold of each job."""
    sizes, epochs = draw(some([2, 3, 7])), draw(st.integers(1, 500))
    spellings = [
        [{"name": "ensemble", "vary": {"members": sizes}}],
        [{"name": "ensemble", "members": size} for size in sizes],
        [f"ensemble(members={size})" for size in sizes],
    ]
    methods, wanted = draw(st.sampled_from(spellings)), [("ensemble", n, epochs) for n in sizes]
    if own := draw(st.integers(0, 3)):
        methods.append({"name": "single", "training": {"epochs": own}})
        wanted.append(("single", None, own))
    steps, folds = draw(some(["none", "std_scaling"])), draw(st.integers(2, 3))
    seeds = draw(st.integers(1, 2) | some([0, 5, 10**9]))
    study = {
        "data": {draw(st.sampled_from(["a", "no", "1.10"])): {"path": "beams.csv", "target": "x"}},
        "nets": [{"name": "mlp", "hidden": [4]}],
        "methods": methods,
        "calibrators": steps,
        "training": {"epochs": epochs, "learning_rate": 1e-5},
        "seeds": seeds,
        "folds": folds,
    }
    runs = product(wanted, steps, seeds if isinstance(seeds, list) else range(seeds), range(folds))
    return study, [(*method, *rest) for method, *rest in runs]


def writer(**style):
    def write(study):
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        for name, value in ({"default_flow_style": False} | style).items():
            setattr(yaml, name, value)
        yaml.dump(study, text)
        return text.getvalue()

    return write


WRITERS = st.sampled_from(
    [
        json.dumps,
        writer(),
        writer(default_flow_style=True, width=30),
        writer(map_indent=6, line_break="\r\n", explicit_start=True),
    ]
)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    beams().to_csv(folder / "beams.csv", index=False)

    def jobs_of(text, changes=None):
        (folder / "s.yaml").write_bytes(text.encode())
        study = eb.run(folder / "s.yaml", set=changes, dry_run=True)
        assert str(study)
        return study._plan.jobs

    return jobs_of


def summary(job):
    settings = job.settings
    method, step = settings["method"], settings["calibrator"] or {"name": "none"}
    first = method["name"], method.get("members"), settings["training"]["epochs"], step["name"]
    return *first, settings["seed"], settings["fold"]


@pytest.mark.slow
@given(studies(), WRITERS, st.booleans())
@settings(max_examples=10)
def test_a_sound_study_gives_its_jobs(plan, case, write, by_flag):
    study, wanted = case
    changes = [f"methods={json.dumps(study.pop('methods'))}"] if by_flag else None
    jobs = plan(write(study), changes)
    assert sorted(map(summary, jobs), key=str) == sorted(wanted, key=str)
    assert len({job.key for job in jobs}) == len(jobs)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


KEYS = "name label vary with factory base head training hidden members score level utility actions"
KEYS += " ood out resources test splits group time task columns images masks lightning slurm ray"
WORDS = ["", " ", "x", "kind", "beams.csv", ".", "a\0", "a:b", "swag", "cnn", "swag(", "swag(1)"]
LEAVES = st.sampled_from([None, True, -1, 0, 1, 10**12, 10**30, 0.5, 1e308, *WORDS])
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::errorbar.ErrorbarWarning")
@given(studies(), VALUES, st.randoms(use_true_random=True))
@settings(max_examples=20)
def test_an_edited_study_is_planned_or_refused(plan, case, value, random):
    study = copy.deepcopy(case[0])
    owner, key = random.choice(list(places(study)))
    if isinstance(owner, dict) and random.random() < 0.6:
        key = random.choice(KEYS.split())
    owner[key] = value
    with suppress(eb.InputError):
        assert plan(json.dumps(study))


@pytest.mark.slow
@given(studies(), WRITERS, st.randoms(use_true_random=True))
@settings(max_examples=10)
def test_a_misspelt_key_is_refused_and_damage_does_no_worse(plan, case, write, random):
    study = copy.deepcopy(case[0])
    named = [(o, k) for o, k in places(study) if isinstance(o, dict) and o is not study["data"]]
    owner, key = random.choice(named)
    owner[f"{key}q"] = owner.pop(key)
    with pytest.raises(eb.InputError, match=r"s\.yaml"):
        plan(write(study))
    text = write(case[0])
    at = random.randrange(len(text))
    with suppress(eb.InputError):
        assert plan(text[:at] + random.choice("[]{}:,-?&*!|>'\"#\n\t ") + text[at + 1 :])
