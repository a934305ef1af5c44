"""Readers for recordings and for PyTorch weights. No reader unpickles data.

`files.read_recording` reads a recording in four stages:

1. `sources` resolves `path[:key]` to files and selects a parser: `text` for delimited text, or
   `numpy_files`, `matlab_files` or `hdf5_files`, which list a file's arrays as an `archive.Archive`.
2. The parser, or `arrays` for stored arrays, builds a `table.Table`: columns with one row for each sample.
3. `roles` decides which columns are states, time, trial labels or conditions. `segmentation` and `clock`
   find the trial boundaries, the missing samples and the time step.
4. `assembly` adds the columns that other arrays and files provide, and `files` builds the `Recording`.

An error message suggests an option as ` name=value`. The command line rewrites that form as a flag.
"""
