"""A run's folder: writing each of its files, and reading it back.

`stored.open_run` opens a finished run, and `folder.RunFolder` claims a folder for a new one. `record` is what run.json
holds, and `predictions` has the columns of predictions.csv. The public `Run` is in `api/run.py`.
"""
