"""White-box methods, which need torch: gradients, CAM, LRP, DeepLIFT and attention."""
