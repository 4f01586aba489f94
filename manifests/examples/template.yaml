# The template is prepared once and keeps a VM ready. The run waits for it, then starts from it.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxTemplate
metadata:
  name: python
spec:
  image: python:3-slim
  command: [python3]
  prepare: |
    mkdir /data
    echo '[3, 1, 4, 1, 5]' > /data/numbers.json
  prepareLimits: {memory: 256Mi, disk: 512Mi}
  preload: [json, statistics]
  pool: {size: 1}
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: template
spec:
  template: python
  script: |
    import json, statistics

    with open("/data/numbers.json") as file:
        print("Median:", statistics.median(json.load(file)))
