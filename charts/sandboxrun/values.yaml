# One image holds the controller, the agent, the VMM and the guest. Build it from the Dockerfile.
image:
  repository: sandboxrun
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How agents reach the registries of runs' images. For example:
#   - host: docker.io
#     mirror: mirror.example.com
#   - host: registry.example.com:5000
#     caBundle: |
#       -----BEGIN CERTIFICATE-----
#   - host: registry.internal
#     plainHttp: true
registries: []

# A RUST_LOG filter.
logLevel: info

# Where the pods listen. Use "[::]" on an IPv6 cluster.
listenAddress: 0.0.0.0

crds:
  # The CRDs are upgraded with the release, and kept, with their objects, when it is uninstalled.
  install: true

controller:
  # One leads, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

agent:
  # VMs live inside the agent's pod, so this is each node's room for them.
  # Keep requests equal to limits.
  resources:
    requests: {cpu: 2, memory: 4Gi}
    limits: {cpu: 2, memory: 4Gi}
  # The journal, the image cache and the VMs' disks, on the node.
  stateDir: /var/lib/sandboxrun
  imageCacheSize: 20Gi
  checkpointCacheSize: 20Gi
  maxImageSize: 10Gi
  maxImageEntries: 1000000
  # A node whose agent is silent for longer than this loses its runs.
  leaseDuration: 40s
  # How long a stopping agent lets its runs finish.
  shutdownGraceSeconds: 90
  # Narrow this to the nodes meant for sandboxes: the pod reserves its room wherever it lands.
  nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
  # The taints of those nodes. Runs need their own tolerations too.
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  # For example HTTPS_PROXY.
  extraEnv: []
  maxUnavailable: 1
