"""The intrinsics work with LLVM's opaque pointers, which do not say what they point to."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import ir

from workbench.cpu import simd


def test_loads_and_stores_name_their_types():
    index_type = ir.IntType(64)
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [ir.PointerType()]), "copy")
    builder = ir.IRBuilder(function.append_basic_block())
    pointer = simd.Pointer(function.args[0], ir.DoubleType())
    simd.store(builder, simd.load(builder, pointer, index_type(0)), pointer, index_type(1))
    simd.store_vector(builder, simd.load_vector(builder, pointer, index_type(2), 4), pointer, index_type(6))
    assert re.findall(r"(\w+) (double|<4 x double>)", str(function)) == [
        ("getelementptr", "double"),
        ("load", "double"),
        ("getelementptr", "double"),
        ("store", "double"),
        ("getelementptr", "double"),
        ("load", "<4 x double>"),
        ("getelementptr", "double"),
        ("store", "<4 x double>"),
    ]


# numba still hands out typed pointers, so this script erases their types. It reaches every intrinsic.
WITH_OPAQUE_POINTERS = """
import torch
from llvmlite import ir

import workbench as wb
from workbench.cpu import simd

def array_pointers(context, builder, *rest, original=simd.array_pointers):
    return [
        pointer._replace(address=as_opaque(builder, pointer.address))
        for pointer in original(context, builder, *rest)
    ]

def as_opaque(builder, address):
    # `builder.bitcast` would do nothing, since a typed pointer compares equal to an opaque one.
    cast = ir.CastInstr(builder.block, "bitcast", address, ir.PointerType())
    builder._insert(cast)
    return cast

simd.array_pointers = array_pointers

def results():
    points = torch.rand(300, 3, generator=torch.Generator().manual_seed(0))
    mesh = wb.examples.noisy(wb.examples.sphere(2))
    return [
        wb.knn(points, points, 5).idx,
        wb.knn(points[:9], points, 200).idx,
        wb.farthest_points(points, 50),
        wb.taubin_smooth(mesh, weighting="cotangent").verts,
        wb.taubin_smooth(mesh, weighting="inverse_distance").verts,
        wb.normal_consistency_loss(mesh),
    ]

found = results()
with wb.use_backend("portable"):
    torch.testing.assert_close(found, results())
"""


@pytest.mark.slow
def test_kernels_give_the_same_results_with_opaque_pointers(tmp_path):
    env = os.environ | {
        "LLVMLITE_ENABLE_OPAQUE_POINTERS": "1",  # For llvmlite 0.44.
        "LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS": "0",  # For later versions.
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-c", WITH_OPAQUE_POINTERS]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
