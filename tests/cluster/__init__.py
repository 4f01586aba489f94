"""The local cluster: a real control plane on loopback, and one node that has KVM.

`lifecycle` brings it up and down. `control_plane`, `registry` and `chart` are its outer parts.
`node` is the machine that runs VMs: this one, or an `emulated` host. `kubelet` stands in for the
kubelet, and runs the `workloads`. All state is in `.local`, and all downloads are in the cache.

Depends on the standard library only.
"""
