"""The outer loop for problems whose losses are all smooth, which need no working set."""
