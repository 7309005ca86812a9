"""RooFit models, from RooWorkspace files and from HS3: files to one graph, and the graph to a model."""
