"""sacctmgr's changes to accounts, users and QOS. The words are read here, not in the client."""
