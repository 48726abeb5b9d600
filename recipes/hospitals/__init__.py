"""PTB-XL, Chapman-Shaoxing and Georgia as one training corpus."""
