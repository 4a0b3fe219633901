import pytest
import traitlets

from workbench.view.controls import Knob


class Settings(traitlets.HasTraits):
    lam = traitlets.Float(0.5)
    k = traitlets.Int(16, min=1)


@pytest.fixture
def settings():
    return Settings()


@pytest.fixture
def knob(settings):
    return Knob(settings, "lam", "lam", 0, 1, per_unit=100)


def test_the_slider_sets_the_trait_and_the_box(settings, knob):
    knob.slider.value = 29
    assert settings.lam == knob.box.value == 0.29


def test_the_box_sets_the_trait_and_the_slider(settings, knob):
    knob.box.value = 0.123
    assert (settings.lam, knob.slider.value) == (0.123, 12)


@pytest.mark.parametrize(("value", "ticks"), [(1 / 3, 33), (2.5, 250), (-0.75, -75), (1e308, 10**9)])
def test_a_value_from_python_is_neither_rounded_nor_clamped(settings, knob, value, ticks):
    settings.lam = value
    assert (settings.lam, knob.box.value, knob.slider.value) == (value, value, ticks)


def test_a_stretched_slider_keeps_its_ends_while_it_is_dragged(settings, knob):
    settings.lam = 3
    knob.slider.value = 200
    assert (settings.lam, knob.slider.max) == (2, 300)


def test_a_typed_value_that_the_trait_refuses_springs_back(settings):
    knob = Knob(settings, "k", "K", 1, 64)
    knob.box.value = 0
    assert settings.k == knob.box.value == 16
