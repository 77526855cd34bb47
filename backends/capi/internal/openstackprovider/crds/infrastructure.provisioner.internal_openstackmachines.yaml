---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
  name: openstackmachines.infrastructure.provisioner.internal
spec:
  group: infrastructure.provisioner.internal
  names:
    categories:
    - cluster-api
    kind: OpenStackMachine
    listKind: OpenStackMachineList
    plural: openstackmachines
    singular: openstackmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          OpenStackMachine is a server of the same name, with the ports, volume,
          floating IP and security groups that are made for it alone.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: MachineSpec is what to make. A server that exists is never
              changed to fit it.
            properties:
              additionalNetworkIDs:
                items:
                  type: string
                type: array
              additionalSecurityGroupIDs:
                items:
                  type: string
                type: array
              configDrive:
                type: boolean
              flavor:
                description: Flavor is a name or an ID.
                minLength: 1
                type: string
              floatingIP:
                description: FloatingIP asks for a new address on the cluster's external
                  network.
                type: boolean
              image:
                description: Image is a name, and is looked up unless ImageID is set.
                minLength: 1
                type: string
              imageID:
                type: string
              metadata:
                additionalProperties:
                  type: string
                type: object
              ownSecurityGroups:
                description: OwnSecurityGroups go with the machine. Their names start
                  with its name.
                items:
                  description: |-
                    SecurityGroup is a set of ingress rules. Egress is open, and rules that
                    someone else adds are kept.
                  properties:
                    name:
                      minLength: 1
                      type: string
                    rules:
                      items:
                        description: Rule admits traffic from each of its networks
                          and groups.
                        properties:
                          cidrs:
                            items:
                              format: cidr
                              type: string
                            type: array
                          description:
                            type: string
                          fromPort:
                            format: int32
                            type: integer
                          groups:
                            description: Groups are names of the cluster's own security
                              groups.
                            items:
                              type: string
                            type: array
                          protocol:
                            description: Protocol is tcp, udp, icmp or an IP protocol
                              number.
                            minLength: 1
                            type: string
                          toPort:
                            format: int32
                            type: integer
                        required:
                        - protocol
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
              portName:
                description: |-
                  PortName names the port on the cluster's network. It starts with the
                  machine's name, and defaults to it.
                type: string
              providerID:
                description: ProviderID is set by the controller once the server has
                  been built.
                type: string
              rootVolume:
                description: RootVolume replaces the flavor's disk.
                properties:
                  sizeGiB:
                    format: int32
                    minimum: 1
                    type: integer
                  type:
                    type: string
                  zone:
                    type: string
                required:
                - sizeGiB
                type: object
              securityGroups:
                description: SecurityGroups are names of the cluster's groups, and
                  of OwnSecurityGroups.
                items:
                  type: string
                type: array
              serverGroup:
                description: ServerGroup is one of the cluster's. Its members are
                  launched in turn.
                type: string
            required:
            - flavor
            - image
            type: object
          status:
            description: MachineStatus is what exists.
            properties:
              addresses:
                items:
                  description: MachineAddress contains information for the node's
                    address.
                  properties:
                    address:
                      description: address is the machine address.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: type is the machine address type, one of Hostname,
                        ExternalIP, InternalIP, ExternalDNS or InternalDNS.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: Conditions are Ready, Paused and, for a machine, PartsReady.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              failureDomain:
                description: FailureDomain is the zone that the server is in.
                type: string
              initialization:
                description: Initialization is what Cluster API waits for.
                properties:
                  provisioned:
                    description: Provisioned is never taken back.
                    type: boolean
                type: object
              resources:
                description: Resources are what has been made in the cloud for this
                  object.
                items:
                  description: Resource is one thing in the cloud.
                  properties:
                    bootstrap:
                      description: Bootstrap marks what goes with the bootstrap machine.
                      type: boolean
                    id:
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                  required:
                  - id
                  - kind
                  - name
                  type: object
                type: array
              serverID:
                type: string
              state:
                description: State is the server's, in lower case.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
