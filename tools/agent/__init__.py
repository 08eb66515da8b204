"""A double DQN with priorities and n-step returns that survives being killed. See docs/agent.md."""
