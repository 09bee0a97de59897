# From this directory: conda env create -f environment.yml && conda activate pushgrasp
# pip adds the libraries of which conda-forge has no recent enough build, such as PyTorch.
name: pushgrasp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - charset-normalizer>=3.5
  - cloudpickle>=3.1
  - jinja2>=3.1
  - lark>=1.3
  - matplotlib-base>=3.11
  - numpy>=2.5
  - psutil>=7.2
  - pycollada>=0.9.3
  - pyyaml>=6.0
  - scipy>=1.18
  - tqdm>=4.70
  - tyro>=1.0
  - pip:
      - .
