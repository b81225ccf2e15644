import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.optuna_form import as_optuna_trial, suggest
from search_spaces.space import Space
from study.spec.arms import build_arms
from study.spec.study_file import StudyFile
from study.spec.yaml_io import dump_yaml, parse_yaml
from tests.helpers import DIGITS, merged


def space_of(methods, **changes):
    return build_arms(StudyFile(name="test", **merged(DIGITS, changes), arms={"arm": methods}))["arm"].space


def draw(space, seed):
    return suggest(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask(), space)


def test_the_default_space_gives_each_loss_its_own_alpha_range():
    space = space_of({"zero_input": {}})
    ranges = {}
    for seed in range(30):
        point = draw(space, seed)
        name = f"zero_input.alpha[{point['zero_input.loss']}]"
        distribution = as_optuna_trial(space, point).distributions[name]
        ranges[point["zero_input.loss"]] = (distribution.low, distribution.high)
    assert ranges == {"std": (1e-3, 10), "mean": (1e-3, 10), "entropy": (1e-2, 100)}


def test_a_range_is_integer_by_its_setting_and_not_by_how_it_is_written():
    space = space_of({"zero_input": {"alpha": {"low": 1, "high": 3}}}, train={"batch_size": {"low": 8.0, "high": 64.0}})
    point = draw(space, 0)
    assert isinstance(point["train.batch_size"], int)
    assert point["zero_input.alpha"] % 1 != 0


def test_a_models_own_options_are_whole_only_if_written_so():
    space = space_of({}, model={"options": {"p": {"low": 0, "high": 0.5}, "width": {"low": 8, "high": 32, "step": 8}}})
    assert 0 < draw(space, 0)["model.options.p"] < 0.5
    assert {type(point["model.options.width"]) for point in (*space.extremes(), draw(space, 0))} == {int}


def test_a_case_that_the_choice_does_not_list_is_passed_over():
    cased = {"by": "loss", "cases": {"std": 1}}
    settings = {
        "loss": {"choice": ["std"]},
        "alpha": {"by": "loss", "cases": {"std": 1, "mean": 2}},
        "warmup_epochs": cased,
    }
    assert len(space_of({"zero_input": settings}).grid()) == 1


@given(st.integers(0, 999))
def test_drawn_points_lie_on_the_grid_and_fill_the_template(seed):
    template = {"a": {"x": {"low": 0.1, "high": 0.7, "step": 0.1}, "y": {"choice": [[1, 2], None, {"k": 1}]}, "z": 5}}
    space = Space(template)
    point = draw(space, seed)
    assert len(space.grid()) == 21
    assert point in space.grid()
    assert space.fill(point) == {"a": {"x": round(point["a.x"], 1), "y": point["a.y"], "z": 5}}
    assert suggest(as_optuna_trial(space, point), space) == point


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("1e-3.:# né女\n'", max_size=6)


@given(
    st.recursive(PLAIN, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab1 "), inner, max_size=3))
)
def test_yaml_round_trips(content):
    assert parse_yaml(dump_yaml(content), "test") == content


@pytest.mark.parametrize(("text", "value"), [("1e-3", 0.001), ("2026-12-31", "2026-12-31"), ("no", "no")])
def test_yaml_values_mean_what_they_look_like(text, value):
    assert parse_yaml(text, "test") == value
