"""The experiments: params -> plan -> jobs -> store -> tables. Nothing here imports Jupyter or Matplotlib."""
