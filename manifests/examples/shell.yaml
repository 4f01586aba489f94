# With no command, a #! line names the interpreter.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: shell
spec:
  image: busybox
  script: |
    #!/bin/sh
    echo "$GREETING, $1, from $(uname -s)"
  scriptArgs: [world]
  env:
    - name: GREETING
      value: Hello
