"""Twins: simulated boards, scopes and stages that the real drivers talk to. `bench` joins them."""
