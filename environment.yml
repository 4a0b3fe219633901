# For conda users, in place of `make lab`:
#   conda env create -f environment.yml && conda activate mesh-workbench && jupyter lab notebooks/tour.ipynb
# The last line bundles frontend/, on a Node.js that pip fetches for the build.
name: mesh-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch >=2.11,<3
  - anywidget
  - ipython
  - ipywidgets
  - jupyterlab
  - llvmlite
  - mapbox_earcut
  - matplotlib-base
  - nbformat
  - numba
  - numpy
  - pillow
  - plotly
  - psutil
  - tqdm
  - traitlets
  - trimesh
  - webencodings
  - pip
  - pip:
      - python-neo-lzf
      - --editable .
