"""What Pillow does not give of a JPEG, a TIFF or DICOM, and the memory that decoding a file will take."""
