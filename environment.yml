# For conda users, in place of `make lab`:
#   conda env create -f environment.yml && conda activate mesh-workbench && jupyter lab notebooks/tour.ipynb
name: mesh-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch >=2.11,<3
  - anywidget
  - ipywidgets
  - jupyterlab
  - mapbox_earcut
  - matplotlib-base
  - numba
  - numpy
  - pillow
  - plotly
  - tqdm
  - trimesh
  - webencodings
  - pip
  - pip:
      - --editable .
