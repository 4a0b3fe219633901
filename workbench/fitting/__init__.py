"""A module and an optimizer that move a mesh in large, smooth steps.

Together they are the method of Nicolet et al., "Large steps in inverse rendering of geometry", 2021.
"""

from workbench.fitting.deformation import SmoothDeformation
from workbench.fitting.uniform_adam import UniformAdam

__all__ = ["SmoothDeformation", "UniformAdam"]
