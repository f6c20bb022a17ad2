"""A predictor as an ONNX graph, from raw columns to predictions. Its modules need the extra `onnx`."""
