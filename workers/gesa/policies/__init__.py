"""What chooses among actions: the protocol, GESA as published, the learned policy and the baselines."""
