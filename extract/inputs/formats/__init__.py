"""The formats of label files, one to a module. `registry.py` lists them, and says how to add one.

The formats that are tables share these modules:

    tables.py               a `Table` of cells, whether it came from CSV, JSON or Parquet
    text_tables.py          finds one in a text file
    label_columns.py        which of its columns hold the labels, with `one_hot.py`
    box_columns.py          which hold the boxes
    table_rows.py           makes its `Labelling`, with `tags.py` and `label_studio_values.py`
"""
