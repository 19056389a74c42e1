"""What the pages share: charts, thumbnails, templates and servers. None of it knows runs or sweeps."""
