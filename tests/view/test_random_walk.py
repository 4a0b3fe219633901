"""Settings, clicks and new structures in a seeded random order."""

import random

import pytest
import torch
import traitlets

import workbench as wb
from tests.view.looking import (
    PANELS,
    assert_consistent,
    click,
    html_buttons,
    of_class,
    open_display,
    scene,
    send,
)

SETTINGS = {
    "item": [None, 0, 1, 2],
    "structure": [None, "mesh", "before", "target", "extra"],
    "marks": [[], ["boundary_edges"], ["nonfinite_vertices", "duplicate_faces"]],
    "defect": [None, "nonfinite_vertices", "boundary_edges", ("duplicate_faces", -1)],
    "selected": [None, 0, 41, ("face", 70), ("edge", (0, 12)), ("sample", 2)],
    "term": [None, "a", "to target"],
    "quantity": [None, "values", "label", "Displacement", "|gradient|"],
    "vector_quantity": [None, "vectors", "gradient"],
    "cmap": [None, "tab10", "plasma", ["red", "blue"]],
    "limits": [None, (0, None), (None, 1e-9), (-1, 1)],
    "layout": ["overlay", "grid"],
    "clip": [None, "x", ("-z", 5)],
    "up": ["y", "z"],
    "step": [0, 1, 9],
    "panel": PANELS,
    "k": [1, 5, 100],
    "lam": [0.3, 0.5],
    "mu": [-0.34, -0.53],
    "steps": [0, 2],
    "method": ["taubin", "laplacian", "implicit", "bilateral"],
    "sigma": [0, 0.2, 0.5],
    "weighting": ["uniform", "inverse_distance"],
    "pin": [None, "boundary"],
    "graph": ["edges", "knn"],
    "repairs": [False, True, ["duplicate_faces"]],
    "max_hole_edges": [None, 3, 10],
    "outlier_sigma": [0, 2],
    **{name: [False, True] for name in ("fill_holes", "outliers")},
    "sampling": ["random", "even", "farthest"],
    "num_samples": [1, 20],
    "loss": ["chamfer", "laplacian", "edge", lambda mesh: {"a": mesh.verts.nansum(), "b": mesh.verts[3, 0]}],
    **{name: [False, True] for name in ("color", "lines", "axes", "before", "normals", "playing")},
}
STYLES = {"visible": [False, True], "opacity": [0, 1], "color": ["red"], "shading": ["smooth", "flat"]}


def things_to_show():
    """Arguments for `add`. The first is a batch of a clean mesh, a damaged one and a cloud."""
    ball, recorder = wb.examples.sphere(1), wb.Recorder()
    damaged = wb.examples.damaged(ball)
    for mesh in ball, ball.with_verts(2 * ball.verts), damaged:
        recorder.log(mesh, 1.0)
    return [
        {"thing": wb.MeshBatch([ball, damaged, wb.Mesh(ball.verts)])},
        {"thing": damaged, "values": {"label": torch.arange(len(damaged.faces)) % 3}},
        {"thing": 3 * ball.verts, "values": ball.verts[:, 0], "vectors": ball.verts},
        {"thing": wb.gradient_flow(SETTINGS["loss"][-1], ball)},
        {"thing": wb.examples.sphere(0)},
        {"thing": torch.empty(0, 3)},
        {"thing": recorder},
    ]


def do_something(viewer, things, chance):
    """One thing that a user might do. Returns what that was."""
    names = list(viewer) or ["mesh"]
    kind = chance.choice(["set"] * 6 + ["press", "press", "click", "style", "add", "remove"])
    free_names = ["extra"] if isinstance(viewer, wb.Explorer) else ["mesh", "target", "extra"]
    if kind == "set":
        name = chance.choice([name for name in SETTINGS if viewer.has_trait(name)])
        value = chance.choice(SETTINGS[name])
        try:
            setattr(viewer, name, value)
        except traitlets.TraitError:
            return "refused", name, value
        return name, value
    if kind == "press":
        buttons = [each for each in of_class(viewer, "button") if "Tune" not in each.description]
        button = chance.choice([("", ["reset"]), *html_buttons(viewer), *buttons])
        send(viewer, *button[1]) if isinstance(button, tuple) else button.click()
        return button
    if kind == "click" and (layers := [each for each in scene(viewer).layers if hasattr(each, "ids")]):
        hit = chance.choice(layers)
        ids = hit.face_ids if hit.element == "face" and hasattr(hit, "faces") else hit.ids
        click(viewer, chance.choice(ids.tolist()), hit.element, hit.structure)
        return kind, hit.structure, hit.name
    if kind == "style" and (name := chance.choice(names)) in viewer:
        trait = chance.choice(list(STYLES))
        setattr(viewer[name], trait, chance.choice(STYLES[trait]))
        return name, trait
    name = chance.choice(free_names)
    if kind == "remove" and name in viewer:
        viewer.remove(name)
        return kind, name
    viewer.add(name=name, **things[number := chance.randrange(len(things))])
    return "add", name, number


@pytest.mark.parametrize(("explores", "seed"), [(False, 0), (True, 0)])
def test_no_order_of_settings_and_clicks_breaks_a_viewer(explores, seed):
    things, chance, done = things_to_show(), random.Random(seed), []
    batch = things[0]["thing"]
    viewer = wb.explore(batch, target=wb.examples.sphere(0)) if explores else wb.show(batch)
    assert set(viewer.trait_names()) - set(SETTINGS) == {"error"}
    if explores:
        viewer.steps, viewer.num_samples = 2, 20
    open_display(viewer)
    for _ in range(150):
        done.append(do_something(viewer, things, chance))
        scene(viewer)
        assert viewer.error is None, done[-8:]
        assert_consistent(viewer)
