"""One module or package a pass. `optimizer.pipeline` puts them in order."""
