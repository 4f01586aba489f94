# The program calls an API with a token that it never holds: the proxy on the node sets the header.
# Put in your own host, in both places, and your own token.
# kubectl get sbr egress -o jsonpath='{.status.egress}'
apiVersion: v1
kind: Secret
metadata:
  name: example-api
stringData:
  token: not-a-real-token
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: egress
spec:
  image: python:3-slim
  command: [python3]
  script: |
    from urllib.request import urlopen

    for path in ("/v1/models", "/admin"):
        try:
            print(path, urlopen("https://api.example.com:443" + path).status)
        except OSError as error:
            print(path, error)
  limits: {timeout: 5m}
  network:
    egress:
      - host: api.example.com
        ports: [443]
        methods: [GET]
        pathPrefixes: [/v1]
        headers:
          - name: Authorization
            prefix: "Bearer "
            secretKeyRef: {name: example-api, key: token}
