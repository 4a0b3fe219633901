"""Having another process compile the kernels of an explorer's panels into the cache on disk.

A thread would take the GIL from the sliders, and numba's one lock from the user's next call and from forks.
It would also swallow other threads' warnings, as numba catches those while it compiles.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress

from workbench.dispatch.compilations import is_worth_precompiling, mark_precompiled
from workbench.forking import delay_forks, fork_safe_lock
from workbench.mesh import Mesh

_PROGRAM = ["-m", "workbench.view.rehearsal"]
_LOWEST_PRIORITY = 19

_one_at_a_time = fork_safe_lock()
_tried: set[str] = set()


def precompile_panels(mesh: Mesh, target: Mesh | None) -> threading.Thread:
    """Start on the kernels for inputs of this kind, unless that has been done. The thread ends with it."""
    dtype = str(mesh.verts.dtype).removeprefix("torch.")
    arguments = [dtype, *(_kind(each) for each in (mesh, target) if each is not None)]
    thread = threading.Thread(target=_precompile, args=[arguments], name="workbench-precompile", daemon=True)
    thread.start()
    return thread


def _kind(mesh: Mesh) -> str:
    return "cloud" if mesh.faces is None or len(mesh.faces) == 0 else "mesh"


def _precompile(arguments: list[str]) -> None:
    name = " ".join(arguments)
    # If no process can be started, each panel compiles its own kernels when it is first used.
    with _one_at_a_time, suppress(OSError):
        if name not in _tried:
            _tried.add(name)
            if is_worth_precompiling(name) and _run(arguments) == 0:
                mark_precompiled(name)


def _run(arguments: list[str]) -> int:
    """The child ends when its input closes, which is when this process ends, in whatever way."""
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with delay_forks():
        child = subprocess.Popen(
            [sys.executable, "-P", *_PROGRAM, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # Jupyter interrupts a cell by a signal to the kernel's whole group.
            creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
        )
    with child:
        if sys.platform != "win32":
            os.setpriority(os.PRIO_PROCESS, child.pid, _LOWEST_PRIORITY)
        return child.wait()
