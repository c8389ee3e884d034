"""The audit drill: plant wrong labels in a public set, train, and see where the audit ranks them."""
