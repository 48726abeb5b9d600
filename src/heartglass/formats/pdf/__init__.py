"""ECGs in vector PDFs: drawing commands to traces, traces to leads, leads to one time axis."""
