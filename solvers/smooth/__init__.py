"""The factored method for problems whose losses are all smooth, which needs no multipliers."""
