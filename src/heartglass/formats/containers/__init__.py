"""ECGs stored as named arrays in NumPy, HDF5 and MATLAB files."""
