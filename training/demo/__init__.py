"""`gcbm demo`: the whole path from images to a corrected prediction, on data that it draws itself."""
