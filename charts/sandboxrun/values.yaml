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

# How agents reach the hosts that runs are allowed.
egress:
  # As ADDR:PORT. Default: the nameservers of the agent's pod.
  dnsServers: []
  # PEM certificates that the proxy, guests and S3 clients trust, besides the public ones.
  trustedRoots: ""
  # An HTTP proxy for all egress. Set one of the two; a URL with a password belongs in a Secret.
  upstreamProxy:
    url: ""
    # For example {name: proxy, key: url}, in the release's namespace.
    secretKeyRef: {}
  # Hosts and networks that are dialled without it.
  noProxy: []
  # Refused like private networks, for example a VPC that uses public addresses.
  deniedCidrs: []

audit:
  # "file" for audit/audit.jsonl in agent.stateDir, or "stdout" for the pod's log.
  destination: file
  # For the file and its rotated copies together.
  size: 1Gi

# An S3 bucket for outputs that are too large for a run's status. With no url, those are dropped.
store:
  # s3://BUCKET or s3://BUCKET/PREFIX
  url: ""
  # Default: AWS.
  endpoint: ""
  # The endpoint in the outputs' URLs, if users reach the store by another name.
  publicEndpoint: ""
  region: ""
  # A Secret in the release's namespace, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  credentialsSecret: ""
  outputUrlLifetime: 24h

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
  # For example HTTPS_PROXY, for image pulls.
  extraEnv: []
  maxUnavailable: 1
