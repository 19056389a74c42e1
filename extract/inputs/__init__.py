"""From whatever a user names as a domain to an `ImageSet`. Start at `reading.list_images`, which picks the way.

For a folder or an archive, `folder.py` takes these steps:

    tree.py          lists its files, and tells the images from the others by `kinds.py`
    candidates.py    tries each label file among them, with the readers in `formats/`
    subfolders.py    tries its subfolders as the classes
    precedence.py    decides between the two, by the user's `label_choice.py`
    assembly.py      makes the `ImageSet`, with the help of `class_names.py` and `boxes.py`
    account.py       tells the user what became of every file

A label file that is given by itself goes from `formats/` straight to `assembly.py`, and so do `shards.py`'s tars and
Parquet files. `image_finder.py` finds the images that an export names, and `listed_paths.py` those of a plain list.

A new format of label files is one new module in `formats/`, and one row in `formats/registry.py`. It is given a
`LabelFile` and returns a `Labelling`, which are both in `label_file.py`. `formats/coop.py` is a short example. If its
files have a new suffix, add that to `LABELS` in `kinds.py`, or no reader is offered them.

Features made elsewhere take none of these ways: `importing.py` writes them to a store, from `array_files.py`.
"""
