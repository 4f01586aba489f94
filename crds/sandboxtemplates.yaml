# Generated from crds/src. To update: cargo run --release -p sandboxrun-crds --example generate
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxtemplates.sandboxrun.dev
spec:
  group: sandboxrun.dev
  names:
    categories:
    - sandboxrun
    kind: SandboxTemplate
    plural: sandboxtemplates
    shortNames:
    - sbt
    singular: sandboxtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .spec.pool.size
      name: Pool
      type: integer
    - jsonPath: .status.readyVMs
      name: Warm
      type: integer
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "SandboxTemplate is a prepared starting point for runs: a snapshot, and a pool of VMs restored from it."
        properties:
          spec:
            description: >-
              How to prepare the VM, and the defaults of the runs that start from it. Any
              field may change.
            properties:
              args:
                description: "The args of a run that has no command, #! line or args."
                items:
                  pattern: ^[^\x00]*$
                  type: string
                maxItems: 256
                type: array
              command:
                description: "The command of a run that has neither a command nor a #! line."
                items:
                  pattern: ^[^\x00]*$
                  type: string
                maxItems: 256
                type: array
              env:
                description: Environment variables, which come before those of a run.
                items:
                  description: An environment variable.
                  properties:
                    name:
                      description: "The variable's name: printable ASCII, with no equals sign."
                      maxLength: 253
                      type: string
                      x-kubernetes-validations:
                      - message: must be printable ASCII, with no equals sign
                        rule: self.matches('^[ -<>-~]+$')
                    value:
                      description: The value. $(NAME) expands to an earlier variable of env, and $$ to $.
                      nullable: true
                      pattern: ^[^\x00]*$
                      type: string
                    valueFrom:
                      description: Takes the value from a Secret or ConfigMap of this namespace.
                      nullable: true
                      properties:
                        configMapKeyRef:
                          description: A key of a ConfigMap.
                          nullable: true
                          properties:
                            key:
                              description: The key within it.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: The object's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            optional:
                              description: >-
                                If the object or key is missing, leaves the variable unset and does not fail
                                the run.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        secretKeyRef:
                          description: A key of a Secret.
                          nullable: true
                          properties:
                            key:
                              description: The key within it.
                              maxLength: 253
                              pattern: ^[-._a-zA-Z0-9]+$
                              type: string
                            name:
                              description: The object's name.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            optional:
                              description: >-
                                If the object or key is missing, leaves the variable unset and does not fail
                                the run.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: needs exactly one of secretKeyRef and configMapKeyRef
                        rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - fieldPath: .valueFrom
                    message: cannot be set together with value
                    rule: "!has(self.valueFrom) || !has(self.value) || size(self.value) == 0"
                maxItems: 256
                type: array
              image:
                description: The OCI image that gives the root file system, such as python:3-slim.
                maxLength: 512
                type: string
                x-kubernetes-validations:
                - message: >-
                    must be [REGISTRY/]NAME[:TAG][@DIGEST] with NAME in lower case, such as
                    python:3-slim
                  rule: >-
                    self.matches(r'^(([A-Za-z0-9-]+([.][A-Za-z0-9-]+)+|localhost)/|([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]+)/)?[a-z0-9]+(([./_]|__|-+)[a-z0-9]+)*(:\w[\w.-]{0,127})?(@[a-z0-9]+:[0-9a-f]{32,})?$')
              imagePullSecrets:
                description: >-
                  Secrets of this namespace that hold credentials for the image's registry, as in
                  a Pod.
                items:
                  description: A Secret of the run's namespace.
                  properties:
                    name:
                      description: The Secret's name.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              limits:
                description: The default limits of runs. Its cpu, memory and disk also size the pool's VMs.
                properties:
                  connections:
                    description: "Lookups and connections in all, from 1 to 10000000. Default: 10000."
                    format: int64
                    maximum: 10000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  cpu:
                    description: "A rate of CPU, from 10m to 32: 0.5 or 500m is half a core. Default: 1."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    maximum: 32.0
                    minimum: 0.01
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  cpuTime:
                    description: "Total CPU time, such as 10s. Default: only the timeout bounds it."
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-int-or-string: true
                  disk:
                    description: "Room for everything that the program writes, from 1Mi to 1Ti. Default: 512Mi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  memory:
                    description: "Memory for the program, from 16Mi to 256Gi. The guest kernel's share comes on top. Default: 256Mi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  networkBytes:
                    description: "Bytes sent and received over the network together, from 1Ki to 1Pi. Default: 10Gi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  output:
                    description: "How much of each output stream the status keeps, from 0 to 64Ki. Default: 16Ki."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  processes:
                    description: "Processes and threads at one time, from 1 to 32768. Default: 256."
                    format: int64
                    maximum: 32768.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  timeout:
                    description: "Wall-clock time from the program's start, up to 168h: 500ms, 30s, 1h30m or a whole number of seconds. Default: 60s."
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-int-or-string: true
                type: object
              network:
                description: The network of a run that sets none. prepare has prepareNetwork instead.
                nullable: true
                properties:
                  egress:
                    description: The destinations that are allowed. With none there is no network, not even DNS.
                    items:
                      description: One allowed destination, and what the proxy adds to requests for it.
                      properties:
                        allowPlainHttp:
                          description: Lets the proxy send this rule's secrets over plain HTTP, in clear text.
                          type: boolean
                        basicAuth:
                          description: >-
                            A user name and password that the proxy sends with each request, as git servers
                            want.
                          nullable: true
                          properties:
                            passwordSecretKeyRef:
                              description: The Secret of this namespace that holds the password.
                              properties:
                                key:
                                  description: The key within it.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            username:
                              description: The user's name, with no colon.
                              maxLength: 253
                              pattern: ^[^:\p{Cc}]*$
                              type: string
                          required:
                          - passwordSecretKeyRef
                          - username
                          type: object
                        cidr:
                          description: >-
                            Addresses that may be dialled with no name, such as 203.0.113.0/24 or
                            203.0.113.7.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be an address, or a CIDR with no bits past its prefix, such as
                              203.0.113.0/24
                            rule: isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked())
                        headers:
                          description: Headers that the proxy sets on each request. The guest never holds their values.
                          items:
                            description: A header. Exactly one of value and secretKeyRef is set.
                            properties:
                              name:
                                description: >-
                                  The header's name, such as Authorization. It replaces one that the program
                                  sends.
                                maxLength: 64
                                pattern: ^[-\w!#$%&'*+.^`|~]+$
                                type: string
                                x-kubernetes-validations:
                                - message: frames the request or steers its connection, so no rule may set it
                                  rule: "!(self.lowerAscii() in [\"connection\", \"content-length\", \"expect\", \"host\", \"http2-settings\", \"keep-alive\", \"proxy-authorization\", \"proxy-connection\", \"te\", \"trailer\", \"transfer-encoding\", \"upgrade\"])"
                              prefix:
                                description: Text that goes before the value, such as "Bearer " with its space.
                                maxLength: 253
                                nullable: true
                                pattern: ^\P{Cc}*$
                                type: string
                              secretKeyRef:
                                description: Takes the value from a Secret of this namespace, and follows its changes.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: A value that is no secret.
                                maxLength: 8192
                                nullable: true
                                pattern: ^\P{Cc}*\s*$
                                type: string
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .secretKeyRef
                              message: set exactly one of value and secretKeyRef
                              rule: has(self.value) != has(self.secretKeyRef)
                          maxItems: 16
                          type: array
                          x-kubernetes-validations:
                          - message: each header may be set once
                            rule: self.all(a, self.exists_one(b, a.name.lowerAscii() == b.name.lowerAscii()))
                        host:
                          description: >-
                            A name, such as api.example.com. *.example.com is each name below example.com,
                            at any depth, and * is every name.
                          maxLength: 256
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "is an address; write it as a cidr, such as cidr: 203.0.113.7"
                            rule: "!(isIP(self) || isCIDR(self) || self.matches(r'(^|[.])([0-9]+|0[xX][0-9A-Fa-f]*)[.]?$'))"
                          - message: >-
                              must be a name alone, such as api.example.com, with no https://. A port goes in
                              ports, and a path in pathPrefixes
                            rule: "!self.matches('[:/]') || (isIP(self) || isCIDR(self) || self.matches(r'(^|[.])([0-9]+|0[xX][0-9A-Fa-f]*)[.]?$'))"
                          - message: >-
                              must be a name, such as api.example.com. A wildcard is the whole first label,
                              as in *.example.com
                            rule: >-
                              self.matches(r'^([*]|([*][.])?(([\w-]|[^\x00-\x7f]){1,63}[.])*([\w-]|[^\x00-\x7f]){1,63}[.]?)$') || self.matches('[:/]')
                        methods:
                          description: "Allows only HTTP requests with one of these methods. Default: any."
                          items:
                            maxLength: 32
                            pattern: ^[A-Za-z-]+$
                            type: string
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                        pathPrefixes:
                          description: "Allows only HTTP requests at or below one of these paths: /v1 covers /v1/models, and not /v10. Default: any."
                          items:
                            maxLength: 256
                            type: string
                            x-kubernetes-validations:
                            - message: >-
                                must be the start of a URL's path, such as /v1/, with no wildcard, no query and
                                no empty, . or .. segment; percent-encode other characters
                              rule: >-
                                self.matches(r'^/([-\w/.~!$&\x27()+,=:@]|%[0-9A-Fa-f]{2})*$') &&
                                !self.matches(r'(?i)(/|%2f)((/|%2f)|([.]|%2e){1,2}(/|%2f|$))|%(25|3b|5c|7f|[01])')
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                        ports:
                          description: "TCP ports. Default: 443 and 80."
                          items:
                            format: int64
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .host
                        message: set exactly one of host and cidr
                        rule: has(self.host) != has(self.cidr)
                      - fieldPath: .methods
                        message: needs a host, not a cidr
                        rule: "!has(self.methods) || !has(self.cidr)"
                      - fieldPath: .pathPrefixes
                        message: needs a host, not a cidr
                        rule: "!has(self.pathPrefixes) || !has(self.cidr)"
                      - fieldPath: .headers
                        message: needs a host other than *, whose certificate the proxy can check
                        rule: "!has(self.headers) || (has(self.host) && self.host != '*')"
                      - fieldPath: .basicAuth
                        message: needs a host other than *, whose certificate the proxy can check
                        rule: "!has(self.basicAuth) || (has(self.host) && self.host != '*')"
                      - fieldPath: .basicAuth
                        message: cannot be set together with an Authorization header
                        rule: "!has(self.basicAuth) || !has(self.headers) || self.headers.all(h, h.name.lowerAscii() != 'authorization')"
                    maxItems: 64
                    type: array
                type: object
              nodeSelector:
                additionalProperties:
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                  type: string
                description: Labels that a node must have, for the pool and for runs.
                maxProperties: 16
                type: object
                x-kubernetes-validations:
                - message: each key must be a label's name, such as kubernetes.io/hostname
                  rule: >-
                    self.all(key, size(key) <= 317 &&
                    !format.qualifiedName().validate(key).hasValue())
              pool:
                default: {}
                description: VMs kept ready for runs.
                properties:
                  size:
                    default: 0
                    description: How many, across all nodes, from 0 to 1000. kubectl scale sets it.
                    format: int64
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                type: object
              preload:
                description: Python modules that a run's script finds already imported.
                items:
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - message: must be a name as import takes it, such as sklearn or os.path
                    rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*([.][A-Za-z_][A-Za-z0-9_]*)*$')
                maxItems: 64
                type: array
              prepare:
                description: >-
                  A shell script, run by /bin/sh -e as root before the snapshot. Only the files
                  that it leaves are kept. It gets no variable from a Secret or ConfigMap.
                nullable: true
                type: string
              prepareLimits:
                description: >-
                  What prepare may use. Its defaults are a run's, but for memory 2Gi, disk 4Gi
                  and timeout 15m.
                properties:
                  connections:
                    description: "Lookups and connections in all, from 1 to 10000000. Default: 10000."
                    format: int64
                    maximum: 10000000.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  cpu:
                    description: "A rate of CPU, from 10m to 32: 0.5 or 500m is half a core. Default: 1."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    maximum: 32.0
                    minimum: 0.01
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  cpuTime:
                    description: "Total CPU time, such as 10s. Default: only the timeout bounds it."
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-int-or-string: true
                  disk:
                    description: "Room for everything that the program writes, from 1Mi to 1Ti. Default: 512Mi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  memory:
                    description: "Memory for the program, from 16Mi to 256Gi. The guest kernel's share comes on top. Default: 256Mi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  networkBytes:
                    description: "Bytes sent and received over the network together, from 1Ki to 1Pi. Default: 10Gi."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  output:
                    description: "How much of each output stream the status keeps, from 0 to 64Ki. Default: 16Ki."
                    maxItems: 0
                    maxLength: 32
                    maxProperties: 0
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-preserve-unknown-fields: true
                  processes:
                    description: "Processes and threads at one time, from 1 to 32768. Default: 256."
                    format: int64
                    maximum: 32768.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  timeout:
                    description: "Wall-clock time from the program's start, up to 168h: 500ms, 30s, 1h30m or a whole number of seconds. Default: 60s."
                    maxLength: 32
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?[0-9.][0-9A-Za-z.+ -]*$
                    x-kubernetes-int-or-string: true
                type: object
              prepareNetwork:
                description: "What prepare may connect to. Runs do not inherit it. Default: nothing."
                nullable: true
                properties:
                  egress:
                    description: The destinations that are allowed. With none there is no network, not even DNS.
                    items:
                      description: One allowed destination, and what the proxy adds to requests for it.
                      properties:
                        allowPlainHttp:
                          description: Lets the proxy send this rule's secrets over plain HTTP, in clear text.
                          type: boolean
                        basicAuth:
                          description: >-
                            A user name and password that the proxy sends with each request, as git servers
                            want.
                          nullable: true
                          properties:
                            passwordSecretKeyRef:
                              description: The Secret of this namespace that holds the password.
                              properties:
                                key:
                                  description: The key within it.
                                  maxLength: 253
                                  pattern: ^[-._a-zA-Z0-9]+$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                            username:
                              description: The user's name, with no colon.
                              maxLength: 253
                              pattern: ^[^:\p{Cc}]*$
                              type: string
                          required:
                          - passwordSecretKeyRef
                          - username
                          type: object
                        cidr:
                          description: >-
                            Addresses that may be dialled with no name, such as 203.0.113.0/24 or
                            203.0.113.7.
                          maxLength: 64
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: >-
                              must be an address, or a CIDR with no bits past its prefix, such as
                              203.0.113.0/24
                            rule: isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked())
                        headers:
                          description: Headers that the proxy sets on each request. The guest never holds their values.
                          items:
                            description: A header. Exactly one of value and secretKeyRef is set.
                            properties:
                              name:
                                description: >-
                                  The header's name, such as Authorization. It replaces one that the program
                                  sends.
                                maxLength: 64
                                pattern: ^[-\w!#$%&'*+.^`|~]+$
                                type: string
                                x-kubernetes-validations:
                                - message: frames the request or steers its connection, so no rule may set it
                                  rule: "!(self.lowerAscii() in [\"connection\", \"content-length\", \"expect\", \"host\", \"http2-settings\", \"keep-alive\", \"proxy-authorization\", \"proxy-connection\", \"te\", \"trailer\", \"transfer-encoding\", \"upgrade\"])"
                              prefix:
                                description: Text that goes before the value, such as "Bearer " with its space.
                                maxLength: 253
                                nullable: true
                                pattern: ^\P{Cc}*$
                                type: string
                              secretKeyRef:
                                description: Takes the value from a Secret of this namespace, and follows its changes.
                                nullable: true
                                properties:
                                  key:
                                    description: The key within it.
                                    maxLength: 253
                                    pattern: ^[-._a-zA-Z0-9]+$
                                    type: string
                                  name:
                                    description: The Secret's name.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                    type: string
                                required:
                                - key
                                - name
                                type: object
                              value:
                                description: A value that is no secret.
                                maxLength: 8192
                                nullable: true
                                pattern: ^\P{Cc}*\s*$
                                type: string
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - fieldPath: .secretKeyRef
                              message: set exactly one of value and secretKeyRef
                              rule: has(self.value) != has(self.secretKeyRef)
                          maxItems: 16
                          type: array
                          x-kubernetes-validations:
                          - message: each header may be set once
                            rule: self.all(a, self.exists_one(b, a.name.lowerAscii() == b.name.lowerAscii()))
                        host:
                          description: >-
                            A name, such as api.example.com. *.example.com is each name below example.com,
                            at any depth, and * is every name.
                          maxLength: 256
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: "is an address; write it as a cidr, such as cidr: 203.0.113.7"
                            rule: "!(isIP(self) || isCIDR(self) || self.matches(r'(^|[.])([0-9]+|0[xX][0-9A-Fa-f]*)[.]?$'))"
                          - message: >-
                              must be a name alone, such as api.example.com, with no https://. A port goes in
                              ports, and a path in pathPrefixes
                            rule: "!self.matches('[:/]') || (isIP(self) || isCIDR(self) || self.matches(r'(^|[.])([0-9]+|0[xX][0-9A-Fa-f]*)[.]?$'))"
                          - message: >-
                              must be a name, such as api.example.com. A wildcard is the whole first label,
                              as in *.example.com
                            rule: >-
                              self.matches(r'^([*]|([*][.])?(([\w-]|[^\x00-\x7f]){1,63}[.])*([\w-]|[^\x00-\x7f]){1,63}[.]?)$') || self.matches('[:/]')
                        methods:
                          description: "Allows only HTTP requests with one of these methods. Default: any."
                          items:
                            maxLength: 32
                            pattern: ^[A-Za-z-]+$
                            type: string
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                        pathPrefixes:
                          description: "Allows only HTTP requests at or below one of these paths: /v1 covers /v1/models, and not /v10. Default: any."
                          items:
                            maxLength: 256
                            type: string
                            x-kubernetes-validations:
                            - message: >-
                                must be the start of a URL's path, such as /v1/, with no wildcard, no query and
                                no empty, . or .. segment; percent-encode other characters
                              rule: >-
                                self.matches(r'^/([-\w/.~!$&\x27()+,=:@]|%[0-9A-Fa-f]{2})*$') &&
                                !self.matches(r'(?i)(/|%2f)((/|%2f)|([.]|%2e){1,2}(/|%2f|$))|%(25|3b|5c|7f|[01])')
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                        ports:
                          description: "TCP ports. Default: 443 and 80."
                          items:
                            format: int64
                            maximum: 65535.0
                            minimum: 1.0
                            type: integer
                          maxItems: 16
                          minItems: 1
                          nullable: true
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .host
                        message: set exactly one of host and cidr
                        rule: has(self.host) != has(self.cidr)
                      - fieldPath: .methods
                        message: needs a host, not a cidr
                        rule: "!has(self.methods) || !has(self.cidr)"
                      - fieldPath: .pathPrefixes
                        message: needs a host, not a cidr
                        rule: "!has(self.pathPrefixes) || !has(self.cidr)"
                      - fieldPath: .headers
                        message: needs a host other than *, whose certificate the proxy can check
                        rule: "!has(self.headers) || (has(self.host) && self.host != '*')"
                      - fieldPath: .basicAuth
                        message: needs a host other than *, whose certificate the proxy can check
                        rule: "!has(self.basicAuth) || (has(self.host) && self.host != '*')"
                      - fieldPath: .basicAuth
                        message: cannot be set together with an Authorization header
                        rule: "!has(self.basicAuth) || !has(self.headers) || self.headers.all(h, h.name.lowerAscii() != 'authorization')"
                    maxItems: 64
                    type: array
                type: object
              priority:
                description: The default priority of runs.
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                nullable: true
                type: integer
              readOnlyRoot:
                description: The default readOnlyRoot of runs.
                nullable: true
                type: boolean
              runAsUser:
                description: The default user ID of runs.
                format: int64
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              tolerations:
                description: Taints that a node may have, for the pool and for runs.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      enum:
                      - ""
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      maxLength: 317
                      pattern: ^[-A-Za-z0-9_./]*$
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      enum:
                      - ""
                      - Equal
                      - Exists
                      type: string
                    tolerationSeconds:
                      description: Accepted so that a Pod's tolerations can be copied. No taint evicts a run.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: the operator Exists takes no value, and Equal needs a key
                    rule: "has(self.operator) && self.operator == 'Exists' ? !has(self.value) || self.value == '' : has(self.key) && self.key != ''"
                maxItems: 16
                type: array
              unprivileged:
                description: The default unprivileged of runs.
                nullable: true
                type: boolean
              workingDir:
                description: Where prepare starts, and the default for runs.
                maxLength: 1024
                nullable: true
                pattern: ^[^\x00]*$
                type: string
                x-kubernetes-validations:
                - message: must be an absolute path
                  rule: self == '' || self.startsWith('/')
            required:
            - image
            type: object
            x-kubernetes-validations:
            - fieldPath: .runAsUser
              message: cannot be 0 with unprivileged
              rule: "!has(self.unprivileged) || !self.unprivileged || !has(self.runAsUser) || self.runAsUser != 0"
            - message: >-
                prepare, command, args, env, network, prepareNetwork together may hold 196608
                characters; put larger code or data in the image
              rule: "(has(self.prepare) ? size(self.prepare) : 0) + (has(self.command) ? self.command.map(e0, size(e0)).sum() : 0) + (has(self.args) ? self.args.map(e0, size(e0)).sum() : 0) + (has(self.env) ? self.env.map(e0, (has(e0.name) ? size(e0.name) : 0) + (has(e0.value) ? size(e0.value) : 0) + (has(e0.valueFrom) ? (has(e0.valueFrom.configMapKeyRef) ? (has(e0.valueFrom.configMapKeyRef.key) ? size(e0.valueFrom.configMapKeyRef.key) : 0) + (has(e0.valueFrom.configMapKeyRef.name) ? size(e0.valueFrom.configMapKeyRef.name) : 0) : 0) + (has(e0.valueFrom.secretKeyRef) ? (has(e0.valueFrom.secretKeyRef.key) ? size(e0.valueFrom.secretKeyRef.key) : 0) + (has(e0.valueFrom.secretKeyRef.name) ? size(e0.valueFrom.secretKeyRef.name) : 0) : 0) : 0)).sum() : 0) + (has(self.network) ? (has(self.network.egress) ? self.network.egress.map(e0, (has(e0.basicAuth) ? (has(e0.basicAuth.passwordSecretKeyRef) ? (has(e0.basicAuth.passwordSecretKeyRef.key) ? size(e0.basicAuth.passwordSecretKeyRef.key) : 0) + (has(e0.basicAuth.passwordSecretKeyRef.name) ? size(e0.basicAuth.passwordSecretKeyRef.name) : 0) : 0) + (has(e0.basicAuth.username) ? size(e0.basicAuth.username) : 0) : 0) + (has(e0.cidr) ? size(e0.cidr) : 0) + (has(e0.headers) ? e0.headers.map(e1, (has(e1.name) ? size(e1.name) : 0) + (has(e1.prefix) ? size(e1.prefix) : 0) + (has(e1.secretKeyRef) ? (has(e1.secretKeyRef.key) ? size(e1.secretKeyRef.key) : 0) + (has(e1.secretKeyRef.name) ? size(e1.secretKeyRef.name) : 0) : 0) + (has(e1.value) ? size(e1.value) : 0)).sum() : 0) + (has(e0.host) ? size(e0.host) : 0) + (has(e0.methods) ? e0.methods.map(e1, size(e1)).sum() : 0) + (has(e0.pathPrefixes) ? e0.pathPrefixes.map(e1, size(e1)).sum() : 0)).sum() : 0) : 0) + (has(self.prepareNetwork) ? (has(self.prepareNetwork.egress) ? self.prepareNetwork.egress.map(e0, (has(e0.basicAuth) ? (has(e0.basicAuth.passwordSecretKeyRef) ? (has(e0.basicAuth.passwordSecretKeyRef.key) ? size(e0.basicAuth.passwordSecretKeyRef.key) : 0) + (has(e0.basicAuth.passwordSecretKeyRef.name) ? size(e0.basicAuth.passwordSecretKeyRef.name) : 0) : 0) + (has(e0.basicAuth.username) ? size(e0.basicAuth.username) : 0) : 0) + (has(e0.cidr) ? size(e0.cidr) : 0) + (has(e0.headers) ? e0.headers.map(e1, (has(e1.name) ? size(e1.name) : 0) + (has(e1.prefix) ? size(e1.prefix) : 0) + (has(e1.secretKeyRef) ? (has(e1.secretKeyRef.key) ? size(e1.secretKeyRef.key) : 0) + (has(e1.secretKeyRef.name) ? size(e1.secretKeyRef.name) : 0) : 0) + (has(e1.value) ? size(e1.value) : 0)).sum() : 0) + (has(e0.host) ? size(e0.host) : 0) + (has(e0.methods) ? e0.methods.map(e1, size(e1)).sum() : 0) + (has(e0.pathPrefixes) ? e0.pathPrefixes.map(e1, size(e1)).sum() : 0)).sum() : 0) : 0) <= 196608"
          status:
            description: Whether the template is prepared, and how full its pool is.
            nullable: true
            properties:
              conditions:
                description: >-
                  Ready, once the present spec is prepared on a node; otherwise Reconciling or
                  Stalled.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
              imageDigest:
                description: The digest of that revision's image, which is the same on every node.
                nullable: true
                type: string
              log:
                description: The end of what a failed prepare or preload printed.
                type: string
              message:
                description: "For a person: what the template waits for, or why it failed and what to do."
                maxLength: 1024
                type: string
              observedGeneration:
                description: The metadata.generation that this status answers.
                format: int64
                nullable: true
                type: integer
              readyVMs:
                description: How many VMs wait for a run, across all nodes.
                format: int32
                minimum: 0.0
                type: integer
              reason:
                description: >-
                  Where the present spec stands, in one word, such as Prepared, Preparing or
                  PrepareFailed.
                nullable: true
                type: string
              revision:
                description: >-
                  The revision that runs get. After a change it is the old one until the new one
                  is prepared.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: SandboxTemplate
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.pool.size
        statusReplicasPath: .status.readyVMs
      status: {}
