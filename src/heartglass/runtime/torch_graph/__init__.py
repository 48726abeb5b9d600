"""Execute an ONNX graph in torch, node by node, for gradients and intermediate activations.

Every module in this package imports torch.
"""
