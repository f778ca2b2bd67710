"""Times luisa-lang beside its peers: `tox -e bench`."""
