apiVersion: v2
name: sandboxrun
description: Runs untrusted code in KVM microVMs
type: application
version: 0.1.0
appVersion: 0.1.0
# Agents watch runs by a selectable field.
kubeVersion: ">=1.31.0-0"
keywords: [sandbox, microvm, kvm]
