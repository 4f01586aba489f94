# Bind this to whoever should see the rules that apply to them. It is bound to nobody, since
# policies name other tenants' hosts. Only a cluster's administrators can write a policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-policy-reader
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  - apiGroups: [sandboxrun.dev]
    resources: [sandboxpolicies]
    verbs: [get, list, watch]
