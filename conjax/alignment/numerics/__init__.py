"""Array routines with no notion of a system: neighbours, radial basis functions, transforms, their fits."""
