# A second wall inside the VM: no root, no capabilities, and only /tmp to write to.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: unprivileged
spec:
  image: busybox
  unprivileged: true
  readOnlyRoot: true
  script: |
    echo "User $(id -u)"
    touch /tmp/note && echo "/tmp is writable"
    touch /etc/note 2>/dev/null || echo "/etc is not"
