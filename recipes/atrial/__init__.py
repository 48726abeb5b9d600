"""The recipe of the network that finds P waves independently of the QRS."""
