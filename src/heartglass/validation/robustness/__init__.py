"""Performance under electrode reversals, noise and lead faults; shortcut detection."""
