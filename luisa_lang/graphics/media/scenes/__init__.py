"""Reads scenes from OBJ, PLY and glTF files. trimesh decodes them, and we supply what it would drop."""
