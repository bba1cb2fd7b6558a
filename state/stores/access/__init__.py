"""Who may get in and what they may reach: keys, accounts, connections, the audit trail."""
