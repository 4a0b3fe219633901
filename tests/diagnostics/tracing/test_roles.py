"""Whose code `trace_nan` takes each source file to be."""

import contextlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench as wb
from workbench import checks, torch_internals
from workbench.diagnostics.tracing.roles import PACKAGE_ROLES, Role, role_of

PACKAGE = Path(wb.__file__).parent


def test_every_part_of_the_package_is_given_a_role():
    modules = {path.stem for path in PACKAGE.glob("*.py")}
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert {name for name in PACKAGE_ROLES if "." not in name} == modules | folders


@pytest.mark.parametrize("name", [name for name in PACKAGE_ROLES if "." in name])
def test_each_exception_within_a_folder_names_something_that_exists(name):
    path = PACKAGE / name.replace(".", "/")
    assert path.with_suffix(".py").exists() or (path / "__init__.py").exists()


@pytest.mark.parametrize(
    ("role", "code"),
    [
        (Role.USER, [test_every_part_of_the_package_is_given_a_role]),
        (Role.LIBRARY, [np.linalg.norm, pytest.raises]),
        (Role.GRAD_SCALER, [torch.amp.GradScaler.scale]),
        (Role.OPERATOR, [wb.knn, wb.chamfer, wb.PointIndex.knn, wb.Mesh.select, wb.compat.ops.knn_points]),
        (Role.INSPECTOR, [wb.diagnose, wb.repair, wb.audit, wb.gradient_flow, wb.Recorder.log]),
        (Role.INSPECTOR, [wb.load, wb.save, wb.show, wb.examples.damaged]),
        (Role.TRANSPARENT, [wb.trace_nan, checks, torch_internals, torch.nn.Linear, contextlib]),
    ],
)
def test_code_has_the_role_of_its_job(role, code):
    assert {role_of(inspect.getfile(inspect.unwrap(part))) for part in code} == {role}


def test_a_notebook_cell_and_a_folder_named_like_ours_are_the_users(tmp_path):
    for filename in "<ipython-input-3-5f1c>", "<stdin>", str(tmp_path / "workbench/diagnostics/train.py"):
        assert role_of(filename) is Role.USER
