"""Methods that edit clinical features: contextual importance, counterfactuals, what-if."""
