"""Application logic: uploads, background analysis, boundary corrections and export."""
