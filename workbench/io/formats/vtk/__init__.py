"""The legacy and the XML formats of VTK, which the vtk package parses in a child process."""
