"""`unida review`: asking a person about a run's images through files, with no server.

`review` checks the request and writes the table, for the images that `picking` gives. `page` writes the page beside
it, and `label_studio` writes tasks in place of both. What comes back is read by `unida.answers`.
"""
