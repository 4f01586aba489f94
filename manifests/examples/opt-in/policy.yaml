# A policy is cluster-wide, and takes an administrator. This one applies to no namespace until:
# kubectl label namespace NAME sandboxrun.dev/policy=example
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxPolicy
metadata:
  name: example
spec:
  namespaceSelector:
    matchLabels:
      sandboxrun.dev/policy: example
  maxLimits: {cpu: 2, memory: 2Gi, timeout: 10m}
  maxPriority: 0
  maxTtl: 168h
  requireUnprivileged: true
  quota: {concurrent: 10, cpu: 8, memory: 16Gi, pooledVMs: 4}
  allowedImages: [busybox, "python:3*", "registry.example.com/*"]
  allowedEgress:
    - host: "*.example.com"
      ports: [443]
