"""Model calls: typed requests, the scripted model, prices and the budget."""
