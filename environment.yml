# The conda route. conda supplies Python, and pip installs the package with the latest release of each library.
name: subens
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .
