"""The recipe of the network for VF, VT, asystole and artefact."""
