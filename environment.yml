# The conda route, for a CPU. For an NVIDIA GPU, write pytorch-gpu in place of pytorch-cpu.
name: subens
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - torchvision=0.28
  - filelock
  - ipywidgets
  - jupyterlab
  - matplotlib-base
  - nbval
  - pandas
  - papermill
  - pillow>=10.3
  - pyyaml
  - safetensors
  - scikit-learn
  - scipy
  - seaborn-base
  - tqdm
  - typer
  - pip
  - pip:
      - --editable .
