# This run is meant to fail. It ends with the reason Timeout, and keeps what it printed.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: limits
spec:
  image: busybox
  script: |
    echo "Looping forever"
    while true; do :; done
  limits:
    timeout: 5s      # wall clock, from the program's start
    cpu: 0.5         # half a core
    cpuTime: 30s     # total CPU
    memory: 64Mi
    disk: 16Mi       # everything that the program writes
    processes: 16
    output: 1Ki      # kept of each stream
  queueTimeout: 10m
  ttlAfterFinished: 1h
