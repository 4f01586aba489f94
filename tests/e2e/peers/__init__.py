"""The far side of a run's network: servers that tests start, which record what reaches them.

`dns`, `web`, `tcp` and `upstream` listen on this machine's loopback, which the node shares, and
`packages` puts pip, npm and git behind `web`. `neighbour` is a private network on the node.
`world` starts them and points the agent at them. `probe` is a client, which runs in the guest.
Nothing here can reach another machine. Depends on `cluster` and `harness`.
"""
