# kubectl apply -f manifests/examples/hello.yaml
# kubectl wait --for=condition=Finished --timeout=5m sbr/hello
# kubectl get sbr hello -o jsonpath='{.status.stdout}'
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: hello
spec:
  image: python:3-slim
  command: [python3]
  script: |
    print("Hello from a microVM")
    print("The sum of 1 to 100 is", sum(range(1, 101)))
