"""`audit` and `workbench lab` on the folders that LiDAR, photogrammetry and neuroimaging leave behind."""

import json

import nibabel

import workbench as wb
from tests.io import library_samples as theirs
from tests.io import samples
from workbench.lab import notebook_for


def test_companions_are_skipped_and_damaged_models_are_errors(tmp_path):
    tree, buffer = samples.gltf(samples.PYRAMID, buffers=[{"uri": "scene.bin"}])
    scan = theirs.lidar_sweep()[:, :4].tobytes()
    models = {
        "sparse/points3D.bin": theirs.COLMAP_BINARY,
        "sparse/points3D.txt": theirs.COLMAP_ROWS.encode(),
        "surf/lh.sphere.reg": theirs.freesurfer(),
        "surf/lh.surf.gii": theirs.gifti(),
        "velodyne/0.bin": scan,
        "model/scene.gltf": json.dumps(tree).encode(),
        "tile.laz": theirs.las_bytes(theirs.survey(), True),
        "heart.vtp": theirs.vtk_bytes(theirs.mixed_polydata(), "xml zlib"),
    }
    companions = {
        "sparse/cameras.bin": bytes(range(64)),
        "sparse/images.txt": b"# Image list with two lines of data per image:\n1 1 0 0 0 1 2 3 1 a.jpg\n",
        "surf/lh.area.pial": theirs.written(
            lambda path: nibabel.freesurfer.write_morph_data(path, [0.5] * 5)
        ),
        "surf/lh.func.gii": theirs.gifti(has_surface=False),
        "model/scene.bin": buffer,
    }
    damaged = {"velodyne/1.bin": scan[:-4], "surf/rh.sphere.reg": b"?", "cut.laz": models["tile.laz"][:500]}
    for name, data in (models | companions | damaged).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)

    rows = wb.audit(tmp_path, progress=False)
    assert {row.path for row in rows if row.error is None} == {str(tmp_path / name) for name in models}
    assert {row.path for row in rows if row.error} == {str(tmp_path / name) for name in damaged}
    assert set(rows.skipped) == {str(tmp_path / name) for name in companions}
    assert not wb.audit([tmp_path / "heart.vtp", tmp_path / "surf/lh.func.gii"], progress=False).skipped
    assert "surf/lh.sphere.reg" in notebook_for(tmp_path / "surf/lh.sphere.reg", tmp_path).read_text()
