# With no command, the image's entrypoint and cmd run the script. Its name makes it an ES module.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxRun
metadata:
  name: javascript
spec:
  image: node:slim
  scriptName: main.mjs
  script: |
    import { readFileSync } from "node:fs";

    const numbers = JSON.parse(readFileSync(0, "utf8"));
    console.log("Squares:", numbers.map((n) => n * n).join(" "));
  stdin: "[1, 2, 3, 4]"
