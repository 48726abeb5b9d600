"""Evaluation of explanation methods: faithfulness, localisation and stability."""
