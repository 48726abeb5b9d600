"""ECGs stored as tables of samples: delimited text, Excel and Apple Watch exports."""
