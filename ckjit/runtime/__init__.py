"""The hip, cuda and cpu platforms behind one protocol."""
